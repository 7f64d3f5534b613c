//! What the command line and the dashboard show to people, and the brief and the mail that a model reads.
//!
//! Each module asks the services for what it needs, and returns data or plain sentences. Nothing here changes the bus,
//! and nothing prints.

pub mod agent_brief;
pub mod artifacts;
pub mod audit;
pub mod digest;
pub mod drift;
pub mod events;
pub mod file_waits;
pub mod graph;
pub mod questions;
pub mod review;
pub mod risks;
pub mod status;
pub mod target;
pub mod test_evidence;
pub mod text;
pub mod unread_mail;
pub mod why;
