//! `crewbus work`, `judge` and `run`: the commands that act as an agent for as long as they run.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;
use crewbus_harness::Harness;
use crewbus_local::time::parse_duration;
use crewbus_protocol::{Branch, Capability, Name, capability::JUDGE_CAPABILITY, pluralize};
use crewbus_repo::Project;
use crewbus_worker::{
    CommandOutput, ExecutorOptions, HeartbeatOptions, IdleOptions, WorkerContext, find_program,
    judge::{self, ReviewerKind, VerdictCounts},
    run,
    supervisor::renames::OwnName,
    work::{self, Worker},
};
use serde_json::json;

use super::role::ensure_role;
use crate::{
    logging::start_logging,
    paths,
    session::{Intent, Session},
};

const MIN_HEARTBEAT: Duration = Duration::from_millis(100);
const MAX_HEARTBEAT: Duration = Duration::from_secs(300);
/// This is both the name of a judge that is given none, and the name of the built-in role for a reviewer.
const JUDGE: &str = JUDGE_CAPABILITY;

#[derive(Clone, Copy, clap::Args)]
pub struct HeartbeatArgs {
    /// How often to tell the bus that the agent is alive; its claims and leases run out after four missed heartbeats
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = parse_heartbeat)]
    heartbeat: Duration,
}

impl HeartbeatArgs {
    pub fn options(self) -> HeartbeatOptions {
        HeartbeatOptions { interval: self.heartbeat }
    }
}

fn parse_heartbeat(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text)?;
    if !(MIN_HEARTBEAT..=MAX_HEARTBEAT).contains(&interval) {
        return Err("choose between 100ms and 5m".to_owned());
    }
    Ok(interval)
}

/// The flags that `work` and `judge` share.
#[derive(Clone, clap::Args)]
struct SharedArgs {
    /// Only take the tasks that are for this branch of yours
    #[arg(long)]
    branch: Option<Branch>,
    /// Do not print the output of commands; `crewbus task logs` still shows it
    #[arg(long)]
    quiet: bool,
    /// Exit once no unfinished task can make progress without the Chief
    #[arg(long)]
    until_idle: bool,
    /// With --until-idle, exit with code 3 once tasks have waited this long for a worker or judge that is not running
    #[arg(long = "patience", default_value = "60s", value_name = "DURATION", value_parser = parse_duration)]
    missing_agent_timeout: Duration,
    #[command(flatten)]
    heartbeat: HeartbeatArgs,
}

impl SharedArgs {
    fn idle_options(&self) -> IdleOptions {
        IdleOptions { until_idle: self.until_idle, missing_agent_timeout: self.missing_agent_timeout }
    }

    async fn worker_context(&self) -> Result<WorkerContext> {
        let command_output = if self.quiet { CommandOutput::LogOnly } else { CommandOutput::LogAndEcho };
        WorkerContext::new(Project::require_current().await?, self.branch.clone(), command_output).await
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
The command runs in a sandbox, in a copy of the repository. It gets the task's brief on standard input, and the \
variables CREWBUS_TASK_ID and CREWBUS_TASK_TITLE. If it exits with 0, its changes are committed and submitted. \
Otherwise the attempt fails.\n\n\
With no command and no --with, it runs what [workers.NAME] in the settings says, or else the harness or the provider \
that the agent's definition names.")]
pub struct WorkArgs {
    /// The agent to work as; a new name is registered
    name: Name,
    /// Work within a role's limits: triage, research, coordination, judge, or the path of a role's JSON file
    #[arg(long)]
    role: Option<String>,
    /// A capability that the agent has besides those of its role, so that it gets tasks added with --needs CAPABILITY
    #[arg(long = "capability", value_name = "CAPABILITY")]
    capabilities: Vec<Capability>,
    #[command(flatten)]
    shared: SharedArgs,
    #[arg(long, value_name = "HARNESS|PROVIDER", help = with_help())]
    with: Option<String>,
    /// When the sandbox is off: a command that the coding agent may run, besides the task's check
    #[arg(long, value_name = "COMMAND", requires = "with")]
    allow: Vec<String>,
    /// When the sandbox is off: let the coding agent do anything without asking
    #[arg(long, requires = "with")]
    auto_approve: bool,
    /// Run what this entry under [workers] in the settings says; the workers of `start` use this
    #[arg(long, hide = true, conflicts_with_all = ["with", "command"])]
    entry: Option<Name>,
    /// The command to run on each task, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn with_help() -> String {
    format!(
        "Run a coding agent ({}) on each task, and pass it any COMMAND as further arguments. Or have a model provider \
         (NAME or NAME:MODEL) answer the tasks that name no files",
        Harness::list_ids()
    )
}

#[derive(clap::Args)]
pub struct JudgeArgs {
    /// The judge's name; each judge needs its own [default: the name in CREWBUS_TOKEN, or judge]
    name: Option<Name>,
    #[command(flatten)]
    shared: SharedArgs,
    /// A model (NAME or NAME:MODEL) that reviews each submission once its check has passed; it must be calibrated
    #[arg(long, value_name = "PROVIDER", conflicts_with = "command")]
    with: Option<String>,
    /// A command that reviews each submission once its check has passed, within the limits of the role `judge`
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  crewbus run ana --lease src/db --lease port:5432 -- ./migrate.sh")]
pub struct RunArgs {
    /// The agent to run the command as; a new name is registered
    name: Name,
    /// A path, a glob, or another resource such as port:8080, to lease while the command runs
    #[arg(long = "lease", value_name = "RESOURCE")]
    leases: Vec<String>,
    /// If someone else holds one of the resources, wait up to this long for it
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    heartbeat: HeartbeatArgs,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Avoids the name of a worker or a judge that another project is running.
fn own_name(wanted: Name, context: &WorkerContext, session: &Session) -> Result<OwnName> {
    let token = session.connect_options()?.token;
    if token.name.is_chief() {
        OwnName::choose(wanted, &context.project, &token.workspace)
    } else {
        Ok(OwnName::fixed(wanted))
    }
}

pub async fn work(args: WorkArgs, session: &Session) -> Result<()> {
    start_logging();
    let context = args.shared.worker_context().await?;
    let name_in_settings = args.entry.clone().unwrap_or_else(|| args.name.clone());
    let own_name = own_name(args.name, &context, session)?;
    let name = own_name.name.clone();
    let options = work::Options {
        name: name.clone(),
        name_in_settings: name_in_settings.clone(),
        capabilities: args.capabilities,
        idle: args.shared.idle_options(),
        heartbeat: args.shared.heartbeat.options(),
    };
    let executor = if args.entry.is_none() && args.with.is_none() && args.command.is_empty() {
        ExecutorOptions::for_name(&name_in_settings, &context.project, &session.connect(Intent::Read).await?).await?
    } else {
        ExecutorOptions {
            entry: args.entry,
            harness_or_provider: args.with,
            command: args.command,
            allowed_commands: args.allow,
            auto_approve: args.auto_approve,
        }
    };
    let mut worker = Worker::new(options, executor, context)?;
    worker.context.role = ensure_role(session, &name, args.role.as_deref()).await?;

    // An agent in an isolated role takes no tasks. It is a judge, and its command or model is the reviewer.
    if worker.context.role.as_ref().is_some_and(|role| role.constraints.limits.isolated) {
        let reviewer_kind = worker.reviewer_kind()?;
        return run_judge(name, Some(reviewer_kind), args.shared, worker.context, session).await;
    }

    let repository = worker.context.repository.clone();
    let forward_tasks = async {
        let client = session.connect(Intent::Change).await?;
        anyhow::Ok(own_name.forward_tasks(&client, repository).await)
    };
    let connect_options = session.connect_options()?;
    let summary = tokio::select! {
        summary = worker.run(&connect_options) => summary?,
        never = forward_tasks, if own_name.is_renamed() => match never? {},
    };
    session.show(&summary, |summary| {
        let submitted = pluralize(summary.submitted, "task");
        let failed = pluralize(summary.failed, "attempt");
        format!("{name} submitted {submitted} and failed {failed}.")
    })
}

pub async fn judge(args: JudgeArgs, session: &Session) -> Result<()> {
    let token_name = session.connect_options()?.token.name;
    let name = match args.name {
        Some(name) => name,
        None if token_name.is_chief() => JUDGE.parse().expect("it is a valid name"),
        None => token_name,
    };
    let reviewer_kind = if args.command.is_empty() {
        args.with.map(ReviewerKind::Model)
    } else {
        Some(ReviewerKind::Command(find_program(args.command)?))
    };

    start_logging();
    let mut context = args.shared.worker_context().await?;
    let own_name = own_name(name, &context, session)?;
    let name = own_name.name.clone();
    let requested_role = if reviewer_kind.is_some() { Some(JUDGE) } else { None };
    context.role = ensure_role(session, &name, requested_role).await?;
    run_judge(name, reviewer_kind, args.shared, context, session).await
}

async fn run_judge(
    name: Name,
    reviewer_kind: Option<ReviewerKind>,
    shared: SharedArgs,
    context: WorkerContext,
    session: &Session,
) -> Result<()> {
    let options = judge::Options {
        name: name.clone(),
        reviewer_kind,
        idle: shared.idle_options(),
        heartbeat: shared.heartbeat.options(),
    };
    let counts = judge::run(options, context, &session.connect_options()?).await?;
    session.show(&counts, |VerdictCounts { passed, rejected, returned, referred }| {
        let merged = pluralize(*passed, "task");
        format!("{name} merged {merged}, rejected {rejected}, returned {returned} and left {referred} for a person.")
    })
}

/// Returns the command's exit code.
pub async fn run(args: RunArgs, session: &Session) -> Result<u8> {
    start_logging();
    let options = run::Options {
        name: args.name,
        command: find_program(args.command)?,
        leases: paths::to_lease(&args.leases)?,
        lease_wait: args.wait.unwrap_or_default(),
        heartbeat: args.heartbeat.options(),
    };
    let exit_code = run::run(options, &session.connect_options()?).await?;
    if session.json {
        session.show(&json!({ "exit_code": exit_code }), |_| String::new())?;
    }
    Ok(exit_code)
}
