//! What both the command line and the dashboard show: the status, the task graph, open questions, and events as text.

pub mod events;
pub mod graph;
pub mod questions;
pub mod status;
pub mod text;
