//! Runs an attempt with any command. The command reads the brief from its standard input, and exits 0 when it is done.

use std::ffi::OsString;

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::{Assignment, Executor, link::AttemptLink, meter::reader_for, process::run_with_meter, report::RunReport};
use crate::{
    brief::{self, BusInterface},
    program::sandbox_access,
};

pub struct CommandExecutor {
    /// The program's absolute path, and then its arguments.
    pub command: Vec<OsString>,
}

#[async_trait(?Send)]
impl Executor for CommandExecutor {
    async fn run(&self, assignment: Assignment<'_>, link: &mut AttemptLink<'_>) -> Result<RunReport> {
        let mut launch = assignment.slot.context("a command needs a slot")?.launch;
        launch.confinement.access.extend(sandbox_access(&self.command));
        launch.command = self.command.clone();
        launch.stdin = assignment.brief + &brief::last_section(assignment.task, BusInterface::CommandLine);
        let meter = link.start_meter(reader_for(&launch), &launch, assignment.task);
        run_with_meter("the command", launch, Some(meter), link).await
    }
}
