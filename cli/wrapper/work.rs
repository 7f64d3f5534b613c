//! `crewbus work`: claims tasks one after another, and makes an attempt at each.

use std::{ffi::OsString, time::Duration};

use anyhow::{Context, Result};
use chrono::{Local, Utc};
use crewbus_harness::{Harness, Usage};
use crewbus_nats::Client;
use crewbus_protocol::{
    Capability, Code, Name, Refusal, Repository, Role, Timestamp, count,
    delegation::{Claim, Claimed},
    role::AgentTask,
};
use serde::Serialize;
use serde_json::json;
use tokio::{process::Command, signal::unix::Signal};

use super::{
    LONG_WAIT, Pace, Program, answer,
    attempt::{Attempt, Attempted},
    drain_signal,
    headless::{self, Headless},
    idle::{Lookout, Until},
    judge::{self, Opinion},
    presence::Presence,
};
use crate::{
    commands::{ask::require_provider, role::take_up},
    input,
    project::{Project, worktree::Worktree},
    session::Session,
};

/// The capability that a worker reports.
pub const WORK: &str = "work";
/// A worker that is waiting anyway need not see every change of a busy board.
const BOARD_PAUSE: Duration = Duration::from_millis(200);
/// Each refusal is a record in the ledger, and a pause can last all night.
const HELD_PAUSE: Duration = Duration::from_secs(2);
/// For a rate limit with no known end, the wait doubles between these.
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30 * 60);
/// Some plans have a limit for the week.
const LONGEST_LIMIT: Duration = Duration::from_secs(7 * 24 * 3_600);

#[derive(clap::Args)]
#[command(after_help = "The command runs in a worktree, with the task's brief on standard input and CREWBUS_TASK_ID \
                        and CREWBUS_TASK_TITLE set. Exit 0 commits its changes and submits them; anything else fails \
                        the attempt.\n\nExamples:\n  crewbus work ana --with claude-code\n  crewbus work bo -- ./my-agent.sh")]
pub struct Args {
    /// The agent to work as; a new name is registered
    name: Name,
    /// triage, research, coordination, judge, or an AgentTask file; the bus holds the agent to its limits
    #[arg(long)]
    role: Option<String>,
    /// Something that it can do, beside those of its role; it gets the tasks that need this
    #[arg(long = "capability", value_name = "CAPABILITY")]
    capabilities: Vec<Capability>,
    /// Do not print the command's output; `crewbus task logs` has it
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    until: Until,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    headless: headless::Options,
    /// The command and its arguments
    #[arg(last = true, required_unless_present = "with")]
    command: Vec<OsString>,
}

#[derive(Default, Serialize)]
struct Tally {
    submitted: usize,
    failed: usize,
    /// Known only for a harness.
    #[serde(skip_serializing_if = "Usage::is_unknown")]
    usage: Usage,
}

/// What does the work.
pub struct Hands {
    program: Program,
    headless: Option<Headless>,
}

enum Worker {
    Hands(Hands),
    /// A provider.
    Model(String),
}

impl Worker {
    /// A harness's name wins over a provider's.
    fn find(options: headless::Options, words: Vec<OsString>) -> Result<Self> {
        let Some(with) = options.with.clone() else {
            return Ok(Self::Hands(Hands { program: Program::find(words)?, headless: None }));
        };
        let Some(harness) = Harness::named(&with) else {
            anyhow::ensure!(
                words.is_empty(),
                "{with} is no harness (claude-code, codex or gemini), so it takes no command"
            );
            return Ok(Self::Model(with));
        };
        let program = Program::find([harness.program().into()].into_iter().chain(words).collect());
        let program = program
            .with_context(|| format!("install {} with `npm install -g {}`", harness.title(), harness.package()))?;
        Ok(Self::Hands(Hands { program, headless: Some(Headless::new(harness, options)?) }))
    }
}

impl Hands {
    pub fn harness(&self) -> Option<Harness> {
        self.headless.as_ref().map(|headless| headless.harness)
    }

    pub fn command(&self, check: Option<&String>, tree: &std::path::Path) -> Result<Command> {
        let Some(headless) = &self.headless else { return Ok(self.program.command()) };
        let mut command = headless.command(self.program.0[0].as_ref(), check, tree)?;
        command.args(&self.program.0[1..]);
        Ok(command)
    }
}

/// What stays the same from one attempt to the next.
pub struct Bench {
    pub project: Project,
    pub repository: Repository,
    pub role: Option<AgentTask>,
    /// Whether commands' output is passed on.
    pub echo: bool,
}

impl Bench {
    pub async fn set_up(name: &Name, role: Option<&str>, echo: bool, session: &Session) -> Result<Self> {
        let project = Project::required()?;
        project.config_at(&project.base()?)?;
        let repository = project.repository()?;
        Ok(Self { role: take_up(session, name, role).await?, repository, project, echo })
    }
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let (worker, bench) = (
        Worker::find(args.headless, args.command)?,
        Bench::set_up(&args.name, args.role.as_deref(), !args.quiet, session).await?,
    );
    if bench.role.as_ref().is_some_and(|role| role.constraints.terms.isolated) {
        let opinion = match worker {
            Worker::Model(provider) => Opinion::Model(provider),
            Worker::Hands(Hands { program, headless: None }) => Opinion::Command(program),
            Worker::Hands(_) => {
                anyhow::bail!("a judge takes a command that prints its verdict, or a provider, and no harness")
            }
        };
        return judge::preside(&args.name, bench, Some(opinion), args.until, args.pace, session).await;
    }
    let capabilities: Vec<_> = args.capabilities.iter().map(Capability::as_str).chain([WORK]).collect();
    let drain = drain_signal()?;
    let mut presence = Presence::begin(session, &args.name, Some(Role::Agent), &capabilities, args.pace).await?;
    presence.say(format!("waiting for tasks in {}", bench.project.git.directory.display()));
    let mut tally = Tally::default();
    let result = work(&worker, &bench, args.until, drain, &mut presence, &mut tally).await;
    presence.end().await;
    result?;
    session.show(&tally, |tally| {
        format!(
            "{} submitted {} and failed {}.",
            args.name,
            count(tally.submitted, "task"),
            count(tally.failed, "attempt")
        )
    })
}

async fn work(
    worker: &Worker,
    bench: &Bench,
    until: Until,
    mut drain: Signal,
    presence: &mut Presence,
    tally: &mut Tally,
) -> Result<()> {
    let client = presence.client.clone();
    let claim = Claim {
        id: None,
        repository: Some(bench.repository.clone()),
        ttl_ms: input::millis(Some(presence.pace.ttl())),
        no_files: matches!(worker, Worker::Model(_)),
        only_delegated: false,
    };
    if let Worker::Model(provider) = worker {
        require_provider(&client, provider).await?;
    }
    let (mut worktree, mut backoff) = (Worktree::claim(&bench.project, presence.name())?, FIRST_BACKOFF / 2);
    loop {
        presence.set_busy(false);
        let next = async {
            tokio::select! {
                biased;
                _ = drain.recv() => Ok(None),
                claimed = next_task(&client, &claim, Lookout::new(&client, &bench.repository, until)) => claimed,
            }
        };
        let claimed = match presence.unless_stopped(next).await {
            Ok(Ok(Some(claimed))) => claimed,
            Ok(idle) => return Ok(idle.map(drop)?),
            Err(stop) => return stop.into_result(),
        };
        presence.set_busy(true);
        if !matches!(worker, Worker::Hands(Hands { headless: None, .. })) {
            presence.declare([("health", json!("healthy"))]).await;
        }
        let attempted = match worker {
            Worker::Hands(hands) => {
                Attempt::new(claimed, bench, &worktree, presence, &mut tally.usage).make(hands).await?
            }
            Worker::Model(provider) => answer::attempt(claimed.task, bench.role.as_ref(), provider, presence).await?,
        };
        backoff = if matches!(attempted, Attempted::RateLimited(_)) {
            (backoff * 2).min(LONGEST_BACKOFF)
        } else {
            FIRST_BACKOFF / 2
        };
        if !matches!(attempted, Attempted::HandedOver) {
            worktree.leave_branch();
        }
        match attempted {
            Attempted::Submitted => tally.submitted += 1,
            Attempted::Failed => tally.failed += 1,
            Attempted::Ended => {}
            Attempted::HandedOver => worktree = Worktree::claim(&bench.project, presence.name())?,
            // Its cause, such as a network that is down, may pass.
            Attempted::Unprepared => {
                if let Err(stop) = presence.unless_stopped(tokio::time::sleep(presence.pace.heartbeat)).await {
                    return stop.into_result();
                }
            }
            Attempted::RateLimited(until) => {
                let now = Utc::now();
                let until = until.filter(|until| *until > now).unwrap_or(now + backoff).min(now + LONGEST_LIMIT);
                presence.set_busy(false);
                presence.say(format!("rate-limited; waiting until {}", until.with_timezone(&Local).format("%F %T")));
                tokio::select! {
                    _ = drain.recv() => return Ok(()),
                    waited = presence.unless_stopped(sleep_until(until)) => if let Err(stop) = waited {
                        return stop.into_result();
                    },
                }
                presence.declare([("health", json!("healthy")), ("activity", json!(""))]).await;
            }
            Attempted::Stopped(stop) => return stop.into_result(),
        }
    }
}

/// By the calendar, which goes on while the machine sleeps.
async fn sleep_until(time: Timestamp) {
    while let Ok(left) = (time - Utc::now()).to_std() {
        tokio::time::sleep(left.min(Duration::from_secs(5))).await;
    }
}

/// `None` once the crew is idle, if that was asked for.
async fn next_task(client: &Client, claim: &Claim, mut lookout: Lookout) -> Result<Option<Claimed>, Refusal> {
    let claiming = async {
        loop {
            match client.wait(claim, LONG_WAIT).await {
                Err(Refusal { code: Code::AgentPaused | Code::AgentQuarantined | Code::BudgetExceeded, .. }) => {
                    tokio::time::sleep(HELD_PAUSE).await
                }
                // `stale_fence` here means that we were found unreachable. The next heartbeat puts that right.
                Err(Refusal {
                    code: Code::NothingReady | Code::Unavailable | Code::RateLimited | Code::StaleFence,
                    ..
                }) => {}
                claimed => return claimed.map(Some),
            }
            tokio::time::sleep(BOARD_PAUSE).await;
        }
    };
    let is_wanted = lookout.is_wanted();
    let idling = async {
        loop {
            tokio::time::sleep(BOARD_PAUSE).await;
            let board = lookout.next().await?;
            if lookout.is_over(&board) {
                return Ok(None);
            }
        }
    };
    tokio::select! {
        biased;
        claimed = claiming => claimed,
        idle = idling, if is_wanted => idle,
    }
}
