//! Commands for mail between agents, and for questions to the Chief.

pub mod chief;
pub mod escalation;
pub mod mail;
