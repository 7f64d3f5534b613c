//! What crewbus knows about each *harness*, which is a coding agent such as Claude Code: how to launch it, its
//! settings, its hooks and its output. Nothing here starts a process or prints.
//!
//! Other crates name a harness with the [`Harness`] enum and call its methods. Each method passes the call on to that
//! harness's folder in `harnesses/`.
//!
//! # Adding a harness
//!
//! 1. Write `harnesses/NAME/mod.rs`, with a type that implements `HarnessDefinition` (see `definition.rs`).
//!    `harnesses/claude_code/` is the simplest one to copy. It has:
//!    - the harness's names (`HarnessInfo`) and the format of its hooks (`HookFormat`);
//!    - the settings that `crewbus init` adds to a project;
//!    - the variables and files that it needs in the sandbox;
//!    - the arguments that run it without a person, and that resume a session;
//!    - a parser for its output (`OutputParser`);
//!    - in `usage.rs`, a parser for the token counts in its session files (`SessionParser`).
//! 2. In `harnesses/mod.rs`, declare the module and add a line to the list.
//! 3. Keep its login out of the sandbox, in `crew/exec/src/confinement/owner.rs`. Add its folder to
//!    `CREDENTIALS_IN_HOME`, and any variable that moves the login to `CREDENTIAL_VARIABLES`.
//! 4. Add the real program to the Python tests, in `tests/interop/package.json` and `tests/interop/harnesses.py`.
//! 5. Record what the real program prints, as `tests/samples/harnesses/README.md` describes. This crate's tests fail
//!    until the recordings are there and are understood.
//! 6. Add it to the tables in `docs/harnesses.md` and `docs/headless.md`.
//!
//! Two more are optional. If it reports tokens over OpenTelemetry under names of its own, add them to
//! `services/gateway/src/otlp/conventions.rs`. To make it a provider for `crewbus ask`, add it to
//! `bus/providers/src/catalog.rs`.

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
mod usage;
mod usage_record;

pub use self::{
    harnesses::{Harness, files_in_patch},
    launch::{Invocation, LaunchOptions},
    permissions::{Permission, Permissions},
    project_setup::{ProjectSetup, split_commands},
    transcript::{Obstacle, Transcript},
    usage::{SessionFolder, UsageReader},
    usage_record::UsageRecord,
};
