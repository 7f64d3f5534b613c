//! Commands that show what is happening and what has happened.

pub mod audit;
pub mod brief;
pub mod dashboard;
pub mod log;
pub mod status;
pub mod why;
