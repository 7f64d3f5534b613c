//! What crewbus knows about each *harness*, which is a coding agent such as Claude Code: how to launch it, its
//! settings, its hooks and its output. Nothing here starts a process or prints.
//!
//! Other crates name a harness with the [`Harness`] enum and call its methods. Each method passes the call on to that
//! harness's file in `harnesses/`.
//!
//! # Adding a harness
//!
//! 1. Write `harnesses/NAME.rs`, with a type that implements `HarnessDefinition` (see `definition.rs`).
//!    `harnesses/claude_code.rs` is the simplest one to copy. The file has:
//!    - the harness's names (`HarnessInfo`) and the format of its hooks (`HookFormat`);
//!    - the settings that `crewbus init` adds to a project;
//!    - the variables and files that it needs in the sandbox;
//!    - the arguments that run it without a person;
//!    - a parser for its output (`OutputParser`).
//! 2. In `harnesses/mod.rs`, declare the module and add a line to the list.
//! 3. Record the real program's output in `tests/samples/harnesses/ID/`, with the same file names as the others have.
//!    This crate's tests run over the whole list, so they fail until the recordings are there and are understood. If
//!    one of its error messages is not recognised, add the wording to `transcript/obstacle.rs`.
//!
//! The sandbox also has a list of folders that hold logins, [`crewbus_exec::CREDENTIALS_IN_HOME`]. It keeps them hidden
//! even if the owner opens the rest of the home. A test here fails until the new harness's folder is on it. If a
//! variable can move the login out of the home, add it to `CREDENTIAL_VARIABLES`, which is beside that list.

mod definition;
mod harness;
mod harnesses;
pub mod hook;
mod hook_format;
pub mod json;
mod launch;
mod permissions;
mod project_setup;
mod settings_folder;
mod transcript;

pub use self::{
    harnesses::{Harness, files_in_patch},
    launch::{Invocation, LaunchOptions},
    permissions::{Permission, Permissions},
    project_setup::{ProjectSetup, split_commands},
    transcript::{Obstacle, Transcript, Usage},
};
