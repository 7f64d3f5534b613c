//! Starts the processes of a project and of its agents.
//!
//! Whatever runs in a slot is started by [`Launch::spawn`], as this chain of processes:
//!
//! ```text
//! worker or judge → reaper → bwrap or sandbox-exec, if used → confine → the command
//! ```
//!
//! The reaper stays outside the sandbox and ends every descendant when the command or the worker ends. `confine`
//! restricts itself and then becomes the command. Both are this program, run as [`helper`].
//!
//! The owner's own commands, such as `ship` and those under `crewbus run`, need no sandbox and use a [`ProcessGroup`].

mod access;
mod activity;
pub mod files;
mod group;
pub mod helper;
mod launch;
mod output;
mod process_table;
mod reaper;
mod sandbox;
mod secrets;
pub mod shell;
mod signals;
mod slot_process;

pub use self::{
    access::{Access, HomeFile, Sharing},
    activity::ActivityMonitor,
    group::{ASKED_ON_TERMINAL, Exit, ProcessGroup, detached, exit_code, input_file, run_with_timeout, shell_command},
    launch::{Confinement, Launch, SlotPaths},
    output::{Capture, OutputSink},
    sandbox::{Sandbox, advice::cures_in},
    secrets::Secrets,
    signals::{Interrupts, drain_signal},
    slot_process::SlotProcess,
};

/// What lets a process speak as an agent. Only that agent's own command gets them.
pub const AGENT_VARIABLES: [&str; 10] = [
    "CREWBUS_TOKEN",
    "CREWBUS_SERVICE_CREDS",
    "CREWBUS_AGENT",
    "CREWBUS_RUN",
    "CREWBUS_FENCE",
    "CREWBUS_FENCE_FOR",
    "CREWBUS_TASK_ID",
    "CREWBUS_TASK_TITLE",
    "CREWBUS_ATTEMPT",
    "CREWBUS_URL",
];

/// Git sets these for its hooks. They would turn a git command that is meant for a slot on the owner's own tree.
pub const GIT_LOCATION_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_PREFIX",
];
