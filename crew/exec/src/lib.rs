//! Starts the processes of a project and of its agents.

mod access;
pub mod shell;

pub use access::{Access, HomeFile, Sharing};
