//! What crewbus knows of each coding agent, or *harness*: how to launch it, its settings, its hooks and its output.
//!
//! To add one, write a file in `harnesses/` that implements `Definition`, and add a line to the list in
//! `harnesses/mod.rs`. Nothing here starts a process or prints.

mod harness;
mod harnesses;
pub mod hook;
pub mod json;
mod launch;
mod permissions;
mod profile;
mod transcript;

pub use self::{
    harnesses::{Harness, patched},
    launch::{Invocation, LaunchOptions},
    permissions::{Permission, Permissions},
    profile::{Profile, commands_of},
    transcript::{Obstacle, Transcript, Usage},
};
