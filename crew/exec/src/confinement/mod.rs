//! Decides what a command in a slot may use, and prepares its policy, its environment and its home.
//!
//! A command can write only in its slot. It can read the system's files, but not the owner's. The owner's whole home is
//! hidden, because no list of credentials is complete, and then the toolchains in it are opened one by one. The command
//! has a home of its own in the slot, which is where package managers keep their caches.
//!
//! Start reading at `prepare.rs`, which uses the other files.

pub mod advice;
mod credentials;
mod environment;
pub mod home;
mod login;
mod mentioned_paths;
pub mod owner;
pub mod prepare;
pub mod python;
pub mod relocation;
mod tool_settings;
mod toolchains;

use std::path::PathBuf;

use self::relocation::Relocation;
use crate::{access::Access, sandbox::Sandbox, slot_paths::SlotPaths};

/// Where a process runs, and what it may use.
#[derive(Clone)]
pub struct Confinement {
    pub sandbox: Sandbox,
    pub slot: SlotPaths,
    /// Paths to hide in addition to the owner's home and credentials: the tokens, the owner's tree and other slots.
    pub hidden_paths: Vec<PathBuf>,
    /// Turns a path in the owner's working trees into the same path in the slot.
    pub relocation: Relocation,
    pub access: Access,
    pub has_network: bool,
    /// The table of the project's settings in which the owner can open more to this process, such as `sandbox.check`.
    pub settings_table: &'static str,
}
