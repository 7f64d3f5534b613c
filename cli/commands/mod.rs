//! The commands that make a few calls and print the answer.

pub mod agent;
pub mod assumption;
mod assumption_file;
mod beads;
pub mod brief;
pub mod chief;
mod digest;
pub mod doctor;
pub mod entity;
pub mod escalation;
mod governance;
pub mod graph;
pub mod lease;
pub mod log;
pub mod mail;
pub mod narrate;
mod plan;
pub mod role;
pub mod ship;
pub mod status;
pub mod task;
mod task_view;
pub mod token;
pub mod why;
