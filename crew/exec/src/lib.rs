//! Starts the processes of a project and of its agents.
//!
//! A *slot* is the folder in which a worker or a judge runs commands, and the *owner* is the user who runs the crew.
//! Everything that runs in a slot is started by [`Launch::spawn`], as this chain of processes:
//!
//! ```text
//! worker or judge → reaper → bwrap or sandbox-exec, if used → confine → the command
//! ```
//!
//! The reaper stays outside the sandbox, and ends every descendant when the command or the worker ends. `confine`
//! restricts itself and then becomes the command. Both are the crewbus program, run as a [`helper`].
//!
//! `confinement/` decides what a command may use, `sandbox/` enforces that, and `detect.rs` finds a sandbox that works
//! on this machine.
//!
//! The owner's own commands, such as `ship` and those under `crewbus run`, need no sandbox and use a [`ProcessGroup`].

mod access;
mod activity;
mod command;
mod confinement;
mod detect;
mod exit;
pub mod files;
pub mod helper;
mod launch;
mod log_buffer;
mod output;
mod process_group;
mod process_table;
mod sandbox;
mod secrets;
pub mod shell;
mod signals;
mod slot_paths;
mod slot_process;
mod variables;

pub use self::{
    access::{Access, HomeFile, Sharing},
    activity::{ActivityMonitor, ChildActivity},
    command::{detached_crewbus_command, input_file, shell_command},
    confinement::{Confinement, advice::remedies_in, owner::CREDENTIALS_IN_HOME, relocation::Relocation},
    exit::{Exit, TERMINAL_PROMPT_REASON, exit_code},
    launch::Launch,
    log_buffer::LogBuffer,
    output::{Capture, KeptLines, OutputSink},
    process_group::{ProcessGroup, run_with_timeout},
    sandbox::Sandbox,
    secrets::Secrets,
    signals::{Interrupts, listen_for_drain},
    slot_paths::SlotPaths,
    slot_process::SlotProcess,
    variables::{AGENT_VARIABLES, GIT_LOCATION_VARIABLES},
};
