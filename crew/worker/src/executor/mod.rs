//! The ways to run an agent on a task: a command, a coding harness, or a model.
//!
//! An [`Executor`] takes a brief and runs the agent to its end. On the way it uses an [`AttemptLink`] to send output
//! and events, and to receive control, such as an order to stop. Everything before and after that belongs to the
//! attempt: preparing the slot, saving the work, and reporting the result to the bus.
//!
//! To add a way, implement [`Executor`] in a file of this folder, and add it to `AgentProgram`.

mod command;
mod harness;
mod link;
pub(crate) mod meter;
mod model;
mod process;
mod report;
mod sessions;

use anyhow::Result;
use async_trait::async_trait;
use crewbus_exec::Launch;
use crewbus_harness::Permission;
use crewbus_protocol::task::Task;

pub use self::{
    command::CommandExecutor,
    harness::HarnessExecutor,
    link::{AttemptLink, RunPurpose},
    model::{ModelExecutor, require_provider},
    process::run_process,
    report::{RunEnd, RunReport},
};

/// One way to run an agent on a task.
#[async_trait(?Send)]
pub trait Executor {
    /// Runs the agent to its end. An error means that the agent could not be run.
    async fn run(&self, assignment: Assignment<'_>, link: &mut AttemptLink<'_>) -> Result<RunReport>;
}

/// What an executor is given for one attempt.
pub struct Assignment<'a> {
    pub task: &'a Task,
    /// The executor adds the last section, which tells its kind of agent how to finish.
    pub brief: String,
    /// It is present exactly if the agent works on files.
    pub slot: Option<PreparedSlot>,
}

/// A slot that is ready for the agent.
pub struct PreparedSlot {
    /// It has the sandbox and the environment. The executor adds the command and its input.
    pub launch: Launch,
    /// The task's check, which the agent may run.
    pub check: Option<String>,
    /// What the Chief has allowed for this task, after an earlier attempt was denied it.
    pub granted_permissions: Vec<Permission>,
    pub session: SessionChoice,
}

/// Whether a harness continues the conversation of the task's last attempt.
#[derive(Clone, Copy, PartialEq)]
pub enum SessionChoice {
    New,
    ResumeIfKept,
}
