//! `crewbus task add` and `crewbus task edit`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use crewbus_local::time::{millis, parse_due_date, parse_duration};
use crewbus_nats::Client;
use crewbus_protocol::{
    AssumptionId, Capability, Name, Priority, Refusal, TaskId, Timestamp,
    definition::Scope,
    delegation::{Add, TaskReply, Update},
    memory,
};
use crewbus_repo::checks::{CheckResolver, TaskCheck};

use crate::{paths, target};

#[derive(clap::Args)]
pub struct AddArgs {
    /// What is to be done, in one line
    title: String,
    /// The only agent that may claim it
    #[arg(long, value_name = "NAME")]
    to: Option<Name>,
    /// A capability that its agent must have; repeat it for more
    #[arg(long, value_name = "CAPABILITY")]
    needs: Vec<Capability>,
    /// Only agents whose definition covers this scope may claim it: mission:UUID, idea:UUID or work:UUID
    #[arg(long)]
    scope: Option<Scope>,
    /// A task that must be done first; repeat it for more
    #[arg(long, value_name = "ID")]
    after: Vec<TaskId>,
    /// The larger task that this one is part of, which then waits for it
    #[arg(long, value_name = "ID")]
    parent: Option<TaskId>,
    /// A path or glob that it will change, which is leased to each attempt; repeat it for more
    #[arg(long, value_name = "GLOB")]
    files: Vec<String>,
    /// What tests the work: a name from [checks] in .crewbus/config.toml, or a command (Chief only)
    #[arg(long)]
    check: Option<String>,
    /// It is meant to change what existing tests expect, so that is shown at shipping and not asked about (Chief only)
    #[arg(long)]
    changes_tests: bool,
    /// What must be true for the task to count as done
    #[arg(long, value_name = "TEXT")]
    criteria: Option<String>,
    /// What the agent needs to know
    #[arg(long, value_name = "TEXT")]
    context: Option<String>,
    /// How urgent it is: low, normal, high or critical
    #[arg(long)]
    priority: Option<Priority>,
    /// Abandon the task if it has no result after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// An assumption that it depends on; if that fails, the task is held. Repeat it for more
    #[arg(long, value_name = "ID")]
    assumes: Vec<AssumptionId>,
    /// How long the work should take
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    estimate: Option<Duration>,
    /// When it must be done, such as 2027-01-15. The Chief is asked if that date can no longer be met
    #[arg(long, value_name = "DATE", value_parser = parse_due_date)]
    due: Option<Timestamp>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct EditArgs {
    /// The task's id
    id: TaskId,
    /// What is to be done, in one line
    #[arg(long, value_name = "TEXT", group = "change")]
    title: Option<String>,
    /// What the agent needs to know
    #[arg(long, value_name = "TEXT", group = "change")]
    context: Option<String>,
    /// What must be true for the task to count as done
    #[arg(long, value_name = "TEXT", group = "change")]
    criteria: Option<String>,
    /// Replace its files; repeat it for each path or glob
    #[arg(long, value_name = "GLOB", group = "change")]
    files: Vec<String>,
    /// Remove all its files
    #[arg(long, conflicts_with = "files", group = "change")]
    no_files: bool,
    /// Replace the tasks that must be done first; repeat it for each
    #[arg(long, value_name = "ID", group = "change")]
    after: Vec<TaskId>,
    /// Make it wait for no other task
    #[arg(long, conflicts_with = "after", group = "change")]
    no_after: bool,
    /// What tests the work: a name from [checks] in .crewbus/config.toml, or a command
    #[arg(long, group = "change")]
    check: Option<String>,
    /// Let it change what existing tests expect
    #[arg(long, group = "change")]
    changes_tests: bool,
    /// No longer let it do that
    #[arg(long, conflicts_with = "changes_tests", group = "change")]
    no_changes_tests: bool,
    /// How urgent it is: low, normal, high or critical
    #[arg(long, group = "change")]
    priority: Option<Priority>,
    /// When it must be done, such as 2027-01-15
    #[arg(long, value_name = "DATE", value_parser = parse_due_date, group = "change")]
    due: Option<Timestamp>,
    /// Remove its due date
    #[arg(long, conflicts_with = "due", group = "change")]
    no_due: bool,
    /// Let only this agent claim it
    #[arg(long, value_name = "NAME", group = "change")]
    to: Option<Name>,
    /// Let any agent claim it
    #[arg(long, conflicts_with = "to", group = "change")]
    anyone: bool,
}

pub async fn add(args: AddArgs, client: &Client) -> Result<TaskReply> {
    let target = target::for_new_tasks().await?;
    let check = resolve_check(args.check).await?;
    let request = Add {
        title: args.title,
        to: args.to,
        after: args.after,
        parent: args.parent,
        files: paths::leasable(&args.files)?,
        needs: args.needs,
        scope: args.scope,
        assumes: args.assumes,
        due: args.due,
        estimate_ms: millis(args.estimate),
        check: check.name,
        check_command: check.command,
        changes_tests: args.changes_tests,
        criteria: args.criteria,
        context: args.context,
        priority: args.priority,
        ttl_ms: millis(args.ttl),
        ..Add::default()
    };
    let request = request.with_target(target);
    require_known_assumptions(request.assumes.iter().collect(), client).await?;
    target::note_blockers_elsewhere(&request, client).await?;
    let reply = client.call(&request).await?;
    target::note_chosen_repository(&request, &reply.task);
    Ok(reply)
}

pub async fn edit(args: EditArgs, client: &Client) -> Result<TaskReply> {
    let check = resolve_check(args.check).await?;
    // In the request, `None` leaves a list as it is, and an empty list clears it.
    let files = if args.no_files || !args.files.is_empty() { Some(paths::leasable(&args.files)?) } else { None };
    let after = if args.no_after || !args.after.is_empty() { Some(args.after) } else { None };

    let request = Update {
        fence: None,
        id: args.id,
        title: args.title,
        context: args.context,
        files,
        after,
        check: check.name,
        check_command: check.command,
        changes_tests: (args.changes_tests || args.no_changes_tests).then_some(args.changes_tests),
        priority: args.priority,
        due: args.due,
        no_due: args.no_due,
        to: args.to,
        anyone: args.anyone,
        criteria: args.criteria,
    };
    Ok(client.call(&request).await?)
}

/// The project's settings are loaded only if there is a check to look up in them.
async fn resolve_check(check: Option<String>) -> Result<TaskCheck> {
    if check.is_none() {
        return Ok(TaskCheck::default());
    }
    let resolver = match target::users_project().await? {
        Some(project) => Some(CheckResolver::load(&project).await?),
        None => None,
    };
    Ok(CheckResolver::resolve(resolver.as_ref(), check)?)
}

/// Refuses an id that no assumption has.
///
/// The bus would make a new assumption for it. So after a typo, a task would not depend on the one that was meant.
pub async fn require_known_assumptions(ids: BTreeSet<&AssumptionId>, client: &Client) -> Result<(), Refusal> {
    for id in ids {
        client.call(&memory::Show { id: id.clone() }).await?;
    }
    Ok(())
}
