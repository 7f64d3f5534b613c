//! The commands that make a few calls and print the answer.

pub mod agent;
mod beads;
pub mod doctor;
pub mod escalation;
pub mod lease;
pub mod log;
pub mod mail;
pub mod narrate;
pub mod status;
pub mod task;
mod task_view;
pub mod token;
pub mod why;
