//! The flags that describe a task, and the requests that they make.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::time::{millis, parse_due_date, parse_duration};
use crewbus_protocol::{
    AssumptionId, Capability, Name, Priority, TaskId, Timestamp,
    definition::Scope,
    delegation::{Add, Update},
};
use crewbus_repo::{block_on, checks::CheckResolver};

use crate::paths;

#[derive(clap::Args)]
pub struct AddArgs {
    /// What is to be done
    title: String,
    /// The only agent that may claim it
    #[arg(long, value_name = "NAME")]
    to: Option<Name>,
    /// A capability that its agent must have
    #[arg(long, value_name = "CAPABILITY")]
    needs: Vec<Capability>,
    /// mission:UUID, idea:UUID or work:UUID; only an agent whose definition reaches it may claim it
    #[arg(long)]
    scope: Option<Scope>,
    /// A task that must be done first
    #[arg(long, value_name = "ID")]
    after: Vec<TaskId>,
    /// The task that this is a part of, and that waits for it
    #[arg(long, value_name = "ID")]
    parent: Option<TaskId>,
    /// A path or glob to lease to each attempt
    #[arg(long, value_name = "GLOB")]
    files: Vec<String>,
    /// A name from [checks] in .crewbus/config.toml or, from the Chief, a command
    #[arg(long)]
    check: Option<String>,
    /// What "done" means
    #[arg(long, value_name = "TEXT")]
    criteria: Option<String>,
    /// What the agent needs to know
    #[arg(long, value_name = "TEXT")]
    context: Option<String>,
    /// low, normal, high or critical
    #[arg(long)]
    priority: Option<Priority>,
    /// Abandon it if this passes with no result
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// An assumption that it rests on; it is held if that fails
    #[arg(long, value_name = "ID")]
    assumes: Vec<AssumptionId>,
    /// How long the work should take
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    estimate: Option<Duration>,
    /// When it must be done, such as 2027-01-15; you are asked if that can no longer hold
    #[arg(long, value_name = "DATE", value_parser = parse_due_date)]
    due: Option<Timestamp>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct EditArgs {
    id: TaskId,
    /// What is to be done
    #[arg(long, value_name = "TEXT", group = "change")]
    title: Option<String>,
    /// What the agent needs to know
    #[arg(long, value_name = "TEXT", group = "change")]
    context: Option<String>,
    /// What "done" means
    #[arg(long, value_name = "TEXT", group = "change")]
    criteria: Option<String>,
    /// Replaces its files; give it once for each
    #[arg(long, value_name = "GLOB", group = "change")]
    files: Vec<String>,
    /// Drop its files
    #[arg(long, conflicts_with = "files", group = "change")]
    no_files: bool,
    /// Replaces the tasks that must be done first; give it once for each
    #[arg(long, value_name = "ID", group = "change")]
    after: Vec<TaskId>,
    /// Have it wait for no task
    #[arg(long, conflicts_with = "after", group = "change")]
    no_after: bool,
    /// A name from [checks] in .crewbus/config.toml, or a command
    #[arg(long, group = "change")]
    check: Option<String>,
    /// low, normal, high or critical
    #[arg(long, group = "change")]
    priority: Option<Priority>,
    /// When it must be done
    #[arg(long, value_name = "DATE", value_parser = parse_due_date, group = "change")]
    due: Option<Timestamp>,
    /// Drop its date
    #[arg(long, conflicts_with = "due", group = "change")]
    no_due: bool,
    /// Give it to this agent
    #[arg(long, value_name = "NAME", group = "change")]
    to: Option<Name>,
    /// Let any agent take it
    #[arg(long, conflicts_with = "to", group = "change")]
    anyone: bool,
}

/// A check's name, or else its command.
fn read_check(check: Option<String>) -> Result<(Option<String>, Option<String>)> {
    let project = if check.is_some() { paths::here()? } else { None };
    let checks = project.map(|project| block_on(async || CheckResolver::load(&project).await)).transpose()?;
    Ok(CheckResolver::resolve(checks.as_ref(), check)?)
}

impl AddArgs {
    pub fn request(self) -> Result<Add> {
        let (check, check_command) = read_check(self.check)?;
        Ok(Add {
            title: self.title,
            to: self.to,
            after: self.after,
            parent: self.parent,
            files: paths::leasable(&self.files)?,
            repository: paths::current_repository()?,
            needs: self.needs,
            scope: self.scope,
            assumes: self.assumes,
            due: self.due,
            estimate_ms: millis(self.estimate),
            check,
            check_command,
            criteria: self.criteria,
            context: self.context,
            priority: self.priority,
            ttl_ms: millis(self.ttl),
        })
    }
}

impl EditArgs {
    pub fn request(self) -> Result<Update> {
        let Self { id, title, context, criteria, priority, due, no_due, to, anyone, .. } = self;
        let (check, check_command) = read_check(self.check)?;
        let files = (self.no_files || !self.files.is_empty()).then(|| paths::leasable(&self.files)).transpose()?;
        let after = (self.no_after || !self.after.is_empty()).then_some(self.after);
        Ok(Update {
            id,
            title,
            context,
            files,
            after,
            check,
            check_command,
            priority,
            due,
            no_due,
            to,
            anyone,
            criteria,
        })
    }
}
