//! The commands, in folders by subject. Each file has the flags of one command, and prints its result.

pub mod agents;
pub mod crew;
pub mod harness;
pub mod messages;
pub mod models;
pub mod operator;
pub mod tasks;
pub mod watch;
