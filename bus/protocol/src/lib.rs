//! Everything that crosses the wire: names, subjects, requests, replies, ledger events and errors.
//!
//! `schemas/` and `subjects.md` are generated from these types by [`reference`].

#[macro_use]
mod text;
#[macro_use]
pub mod verb;

pub mod a2a;
pub mod access;
pub mod asp;
pub mod between;
pub mod conversation;
pub mod decision;
pub mod definition;
pub mod delegation;
pub mod entity;
pub mod error;
pub mod escalation;
pub mod eval;
pub mod invoker;
pub mod lease;
pub mod ledger;
pub mod limits;
pub mod liveness;
pub mod mail;
pub mod manifest;
pub mod memory;
pub mod names;
pub mod ofp;
pub mod outside;
pub mod prompts;
#[cfg(test)]
mod properties;
pub mod reference;
pub mod registry;
pub mod resource;
pub mod role;
pub mod runner;
pub mod schema;
pub mod secret;
pub mod status;
pub mod subject;
pub mod task;
pub mod token;
pub mod tools;
pub mod usage;

pub use error::{Code, Refusal};
pub use names::{AssumptionId, Capability, Fence, Label, Name, Priority, Role, RunId, ServiceName, TaskId, Workspace};
pub use resource::{Repository, Resource};
pub use text::{clip, count, encoded_len, fingerprint, line, plain, sha256, shorten, spoken};
pub use verb::Verb;

/// A calendar time. On the wire it is RFC 3339 in UTC.
pub type Timestamp = chrono::DateTime<chrono::Utc>;
