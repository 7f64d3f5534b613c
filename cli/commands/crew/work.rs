//! `crewbus work`, `judge` and `run`: the commands that act as an agent for as long as they last.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;
use crewbus_protocol::{Capability, Name, capability::JUDGE_CAPABILITY, pluralize};
use crewbus_repo::{INTEGRATION_BRANCH, Project};
use crewbus_worker::{
    ConnectOptions, ExecutorOptions, HeartbeatOptions, IdleOptions, WorkerContext, find_program,
    judge::{self, ReviewerKind},
    run,
    work::{self, Worker},
};
use serde_json::json;

use crate::{
    commands::crew::role::take_up,
    logging::start_logging,
    paths,
    session::{self, Intent, Session},
};

#[derive(Clone, Copy, clap::Args)]
pub struct HeartbeatArgs {
    /// How often to report and renew; a claim or a lease lasts four of these
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = heartbeat)]
    pub heartbeat: Duration,
}

fn heartbeat(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(300);
    Some(crewbus_local::time::parse_duration(text)?)
        .filter(|heartbeat| allowed.contains(heartbeat))
        .ok_or_else(|| "choose between 100ms and 5m".to_owned())
}

impl HeartbeatArgs {
    pub fn options(self) -> HeartbeatOptions {
        HeartbeatOptions { interval: self.heartbeat }
    }
}

/// What `work` and `judge` both take.
#[derive(Clone, Copy, clap::Args)]
struct LoopArgs {
    /// Do not print the command's output; `crewbus task logs` has it
    #[arg(long)]
    quiet: bool,
    /// Exit once no unfinished task can move without the Chief
    #[arg(long)]
    until_idle: bool,
    /// With --until-idle, exit 3 when tasks have waited this long for a worker or judge that is not there
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = crewbus_local::time::parse_duration)]
    patience: Duration,
    #[command(flatten)]
    heartbeat: HeartbeatArgs,
}

impl LoopArgs {
    fn idle(self) -> IdleOptions {
        IdleOptions { until_idle: self.until_idle, missing_agent_timeout: self.patience }
    }

    async fn context(self) -> Result<WorkerContext> {
        start_logging();
        WorkerContext::new(Project::require_current().await?, !self.quiet).await
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "The command runs in a sandbox, in a copy of the repository, with the task's brief on standard \
                        input and CREWBUS_TASK_ID and CREWBUS_TASK_TITLE set. Exit 0 commits its changes and submits \
                        them; anything else fails the attempt.\n\nExamples:\n  crewbus work ana --with claude-code\n  \
                        crewbus work bo -- ./my-agent.sh"
)]
pub struct WorkArgs {
    /// The agent to work as; a new name is registered
    name: Name,
    /// triage, research, coordination, judge, or an AgentTask file; the bus holds the agent to its limits
    #[arg(long)]
    role: Option<String>,
    /// Something that it can do, beside those of its role; it gets the tasks that need this
    #[arg(long = "capability", value_name = "CAPABILITY")]
    capabilities: Vec<Capability>,
    #[command(flatten)]
    common: LoopArgs,
    /// Run claude-code, codex or gemini on each task, with any COMMAND as further arguments; or have a provider, as
    /// NAME or NAME:MODEL, answer the tasks that name no files
    #[arg(long, value_name = "HARNESS|PROVIDER")]
    with: Option<String>,
    /// With --with and no sandbox, a command that it may run beside the task's check
    #[arg(long, value_name = "COMMAND", requires = "with")]
    allow: Vec<String>,
    /// With --with and no sandbox, let it do anything at all without asking
    #[arg(long, requires = "with")]
    auto_approve: bool,
    /// Run what this entry under [workers] says, as `start` has its workers do
    #[arg(long, hide = true, conflicts_with_all = ["with", "command"])]
    entry: Option<Name>,
    /// The command and its arguments
    #[arg(last = true, required_unless_present_any = ["with", "entry"])]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct JudgeArgs {
    /// The name to judge under; each judge needs its own [default: the token's, or judge]
    name: Option<Name>,
    #[command(flatten)]
    common: LoopArgs,
    /// A calibrated model to give its opinion once the checks have passed, as NAME or NAME:MODEL
    #[arg(long, value_name = "PROVIDER", conflicts_with = "command")]
    with: Option<String>,
    /// A command to give its opinion once the checks have passed, in the role `judge`
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  crewbus run ana --lease src/db --lease port:5432 -- ./migrate.sh")]
pub struct RunArgs {
    /// The agent to run it as; a new name is registered
    name: Name,
    /// A path, a glob or class:id to hold while the command runs
    #[arg(long = "lease", value_name = "RESOURCE")]
    leases: Vec<String>,
    /// How long to wait for the leases
    #[arg(long, value_name = "DURATION", value_parser = crewbus_local::time::parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    heartbeat: HeartbeatArgs,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn connection(session: &Session) -> Result<ConnectOptions> {
    Ok(ConnectOptions { endpoint: session::endpoint()?, token: session.token(Intent::Change)? })
}

pub async fn work(args: WorkArgs, session: &Session) -> Result<()> {
    let WorkArgs { name, role, capabilities, common, with, allow, auto_approve, entry, command } = args;
    let options =
        work::Options { name: name.clone(), capabilities, idle: common.idle(), heartbeat: common.heartbeat.options() };
    let executor = ExecutorOptions { entry, harness_or_provider: with, command, allowed_commands: allow, auto_approve };
    let mut worker = Worker::new(options, executor, common.context().await?)?;
    worker.context.role = take_up(session, &name, role.as_deref()).await?;
    if worker.context.role.as_ref().is_some_and(|role| role.constraints.limits.isolated) {
        return run_judge(name, Some(worker.reviewer_kind()?), common, worker.context, session).await;
    }
    let tally = worker.run(&connection(session)?).await?;
    session.show(&tally, |tally| {
        format!(
            "{name} submitted {} and failed {}.",
            pluralize(tally.submitted, "task"),
            pluralize(tally.failed, "attempt")
        )
    })
}

pub async fn judge(JudgeArgs { name, common, with, command }: JudgeArgs, session: &Session) -> Result<()> {
    let own = Some(connection(session)?.token.name).filter(|name| !name.is_chief());
    let name = name.or(own).unwrap_or_else(|| JUDGE_CAPABILITY.parse().expect("it is a name"));
    let command = (!command.is_empty()).then(|| find_program(command)).transpose()?;
    let opinion = command.map(ReviewerKind::Command).or(with.map(ReviewerKind::Model));
    let mut context = common.context().await?;
    context.role = take_up(session, &name, opinion.is_some().then_some(JUDGE_CAPABILITY)).await?;
    run_judge(name, opinion, common, context, session).await
}

async fn run_judge(
    name: Name,
    opinion: Option<ReviewerKind>,
    common: LoopArgs,
    context: WorkerContext,
    session: &Session,
) -> Result<()> {
    let options = judge::Options {
        name: name.clone(),
        reviewer_kind: opinion,
        idle: common.idle(),
        heartbeat: common.heartbeat.options(),
    };
    let tally = judge::run(options, context, &connection(session)?).await?;
    session.show(&tally, |judge::VerdictCounts { passed, rejected, returned, referred }| {
        format!(
            "{name} merged {} into {INTEGRATION_BRANCH}, rejected {rejected}, returned {returned} and left {referred} for a person.",
            pluralize(*passed, "task")
        )
    })
}

pub async fn run(args: RunArgs, session: &Session) -> Result<u8> {
    start_logging();
    let options = run::Options {
        name: args.name,
        command: find_program(args.command)?,
        leases: paths::to_lease(&args.leases)?,
        lease_wait: args.wait.unwrap_or_default(),
        heartbeat: args.heartbeat.options(),
    };
    let code = run::run(options, &connection(session)?).await?;
    if session.json {
        session.show(&json!({ "exit_code": code }), |_| String::new())?;
    }
    Ok(code)
}
