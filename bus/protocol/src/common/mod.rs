//! The building blocks of every message: names, resources, limits and helpers for text.

#[macro_use]
mod macros;
#[macro_use]
pub mod service;

pub mod limits;
pub mod names;
pub mod outcome;
pub mod resource;
pub mod secret;
pub mod text;

/// A calendar time. On the wire it is RFC 3339 in UTC.
pub type Timestamp = chrono::DateTime<chrono::Utc>;
