//! Commands for mail between agents, and for questions to the Chief.

pub mod chief;
mod envelope;
pub mod escalation;
pub mod mail;
pub mod terminal;
