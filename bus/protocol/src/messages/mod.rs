//! What agents say to each other, and what they ask the Chief.

pub mod escalation;
pub mod mail;
