//! `crewbus work`: claims tasks one after another, and makes an attempt at each.

use std::time::Duration;

use anyhow::{Result, bail};
use chrono::{Local, Utc};
use crewbus_exec::drain_signal;
use crewbus_harness::Usage;
use crewbus_local::input::millis;
use crewbus_nats::Client;
use crewbus_protocol::{
    Capability, Code, Name, Refusal, Role, Timestamp,
    delegation::{Claim, Claimed, Release},
    shorten,
};
use crewbus_repo::Project;
use serde::Serialize;
use tokio::{signal::unix::Signal, time::sleep};

use crate::{
    Connection, ExecutorOptions, HeartbeatOptions, IdleOptions, WorkerContext, answer,
    attempt::{Attempt, AttemptOutcome},
    board::BoardWatcher,
    executor::{Executor, SettingsReader},
    judge::Opinion,
    session::{AgentSession, HEALTHY, Reporter, Stop},
};

/// The capability that a worker reports.
pub const WORK: &str = "work";
/// As long as a wait can be. Those who want longer ask again.
const LONG_WAIT: Duration = Duration::from_secs(24 * 3_600);
/// A worker that is waiting anyway need not see every change of a busy board.
const BOARD_PAUSE: Duration = Duration::from_millis(200);
/// Each refusal is a record in the ledger, and a pause can last all night.
const HELD_PAUSE: Duration = Duration::from_secs(2);
/// For a rate limit with no known end, and for an outage, the wait doubles from these.
const FIRST_RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
const FIRST_OUTAGE_WAIT: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30 * 60);
/// Some plans have a limit for the week.
const LONGEST_LIMIT: Duration = Duration::from_secs(7 * 24 * 3_600);

pub struct Options {
    pub name: Name,
    /// Those beside its role's.
    pub capabilities: Vec<Capability>,
    pub idle: IdleOptions,
    pub heartbeat: HeartbeatOptions,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub submitted: usize,
    pub failed: usize,
    /// Known only for a harness.
    #[serde(skip_serializing_if = "Usage::is_unknown")]
    pub usage: Usage,
}

/// A worker whose program has been found, and that has yet to join the bus.
pub struct Worker {
    pub context: WorkerContext,
    options: Options,
    settings: SettingsReader,
}

impl Worker {
    pub fn new(options: Options, executor: ExecutorOptions, context: WorkerContext) -> Result<Self> {
        let settings = SettingsReader::new(&context.project, &options.name, executor)?;
        Ok(Self { context, options, settings })
    }

    /// For a worker whose role makes it a judge.
    pub fn opinion(&mut self) -> Result<Opinion> {
        match self.settings.refresh(&self.context.project).executor {
            Executor::Model(provider) => Ok(Opinion::Model(provider)),
            Executor::Command(command) => Ok(Opinion::Command(command)),
            Executor::Harness(_) => {
                bail!("a judge takes a command that prints its verdict, or a provider, and no harness")
            }
        }
    }

    pub async fn run(mut self, connection: &Connection) -> Result<Tally> {
        let Options { name, capabilities, heartbeat, .. } = &self.options;
        let capabilities: Vec<_> = capabilities.iter().map(Capability::as_str).chain([WORK]).collect();
        let mut drain = drain_signal()?;
        let mut session = AgentSession::begin(connection, name, Some(Role::Agent), &capabilities, *heartbeat).await?;
        session.log(format!("waiting for tasks {}", self.context.describe()));
        let mut tally = Tally::default();
        let result = self.take_tasks(&mut session, &mut drain, &mut tally).await;
        tally.usage = session.reporter.update(|condition| condition.usage);
        session.end().await;
        result.map(|()| tally)
    }

    async fn take_tasks(&mut self, session: &mut AgentSession, drain: &mut Signal, tally: &mut Tally) -> Result<()> {
        let context = &self.context;
        let client = session.client.clone();
        let reporter = session.reporter.clone();
        let mut settings = self.settings.refresh(&context.project);
        if let Executor::Model(provider) = &settings.executor {
            answer::require_provider(&client, provider).await?;
        }
        let mut slot = None;
        let mut waits_in_a_row = 0;
        loop {
            session.set_busy(false);
            let claim = Claim {
                id: None,
                repository: Some(context.repository.clone()),
                ttl_ms: millis(Some(session.heartbeat.ttl())),
                no_files: settings.executor.is_model(),
                only_delegated: false,
            };
            let board = BoardWatcher::new(&client, &context.repository, self.options.idle);
            let next = next_task(&client, &claim, &reporter, board);
            let claimed = match session.unless_stopped(unless_drained(drain, next)).await {
                Ok(Some(claimed)) => claimed?,
                Ok(None) => None,
                Err(stop) => return stop.into_result(),
            };
            let Some(claimed) = claimed else { return Ok(()) };
            settings = self.settings.refresh(&context.project);
            if settings.executor.is_model() && !claimed.task.files.is_empty() {
                // A model has no files, and this worker has become one since it asked for a task.
                hand_back(&client, claimed, "its worker's settings have changed").await;
                continue;
            }
            if !settings.executor.is_model()
                && let Some(mistake) = committed_mistake(&context.project).await
            {
                hand_back(&client, claimed, "the committed settings have a mistake").await;
                if self.options.idle.until_idle {
                    return Err(mistake.into());
                }
                match wait_for_settings(&mistake, &context.project, session, drain).await {
                    Ok(Some(())) => continue,
                    Ok(None) => return Ok(()),
                    Err(stop) => return stop.into_result(),
                }
            }
            session.set_busy(true);
            session.reporter.declare_health(HEALTHY, None).await;
            let outcome = match &settings.executor {
                Executor::Model(provider) => {
                    answer::attempt(claimed.task, context.role.as_ref(), provider, session).await
                }
                _ => Attempt::make(claimed, context, &settings, &mut slot, session).await,
            };

            let backoff =
                |first: Duration| Utc::now() + first.saturating_mul(1 << waits_in_a_row.min(16)).min(LONGEST_BACKOFF);
            let waited = match outcome {
                AttemptOutcome::Stopped(stop) => return stop.into_result(),
                AttemptOutcome::RateLimited(until) => {
                    let until = until.filter(|until| *until > Utc::now()).unwrap_or(backoff(FIRST_RATE_LIMIT_WAIT));
                    wait("rate-limited", until.min(Utc::now() + LONGEST_LIMIT), session, drain).await
                }
                AttemptOutcome::Outage => wait("dependency-down", backoff(FIRST_OUTAGE_WAIT), session, drain).await,
                // Its cause, such as a network that is down, may pass.
                AttemptOutcome::NotStarted => {
                    let pause = sleep(session.heartbeat.interval);
                    session.unless_stopped(unless_drained(drain, pause)).await
                }
                AttemptOutcome::Submitted | AttemptOutcome::Failed | AttemptOutcome::Ended => {
                    tally.submitted += usize::from(matches!(outcome, AttemptOutcome::Submitted));
                    tally.failed += usize::from(matches!(outcome, AttemptOutcome::Failed));
                    waits_in_a_row = 0;
                    continue;
                }
            };
            waits_in_a_row += 1;
            match waited {
                Ok(Some(())) => {}
                Ok(None) => return Ok(()),
                Err(stop) => return stop.into_result(),
            }
        }
    }
}

/// What is wrong with the settings on the owner's branch. Any other error is left for the attempt to report.
async fn committed_mistake(project: &Project) -> Option<Refusal> {
    project.committed_config().await.err()?.downcast().ok()
}

/// Shows the mistake until the owner has committed its cure. `None` means drained.
async fn wait_for_settings(
    mistake: &Refusal,
    project: &Project,
    session: &mut AgentSession,
    drain: &mut Signal,
) -> Result<Option<()>, Stop> {
    let text = format!("it waits for the committed settings to be corrected: {mistake}");
    session.log(&text);
    session.reporter.declare_health("degraded", Some(shorten(&text, 200))).await;
    let corrected = async {
        while committed_mistake(project).await.is_some() {
            sleep(HELD_PAUSE).await;
        }
    };
    let waited = session.unless_stopped(unless_drained(drain, corrected)).await?;
    session.reporter.declare_health(HEALTHY, None).await;
    Ok(waited)
}

async fn hand_back(client: &Client, Claimed { task, .. }: Claimed, reason: &str) {
    let reason = Some(reason.to_owned());
    let release = Release { id: task.id, fence: task.fence.unwrap_or_default(), reason, commit: None };
    if let Err(refusal) = client.call(&release).await {
        crate::log(client.me(), refusal);
    }
}

async fn unless_drained<T>(drain: &mut Signal, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = drain.recv() => None,
        done = work => Some(done),
    }
}

/// Shows `health` until that time, by the calendar, which goes on while the machine sleeps. `None` means drained.
async fn wait(
    health: &'static str,
    until: Timestamp,
    session: &mut AgentSession,
    drain: &mut Signal,
) -> Result<Option<()>, Stop> {
    session.set_busy(false);
    session.reporter.declare_health(health, Some(format!("until {}", until.format("%F %R UTC")))).await;
    session.log(format!("{health}; waiting until {}", until.with_timezone(&Local).format("%F %T")));
    let sleeping = async {
        while let Ok(left) = (until - Utc::now()).to_std() {
            sleep(left.min(Duration::from_secs(5))).await;
        }
    };
    let waited = session.unless_stopped(unless_drained(drain, sleeping)).await?;
    session.reporter.declare_health(HEALTHY, None).await;
    Ok(waited)
}

/// `None` once the crew is idle, if that was asked for.
async fn next_task(
    client: &Client,
    claim: &Claim,
    reporter: &Reporter,
    mut board: BoardWatcher,
) -> Result<Option<Claimed>, Refusal> {
    let claiming = async {
        loop {
            // A paused worker shows the cause as its health, and one that is `quota-exhausted` is given no task.
            // So it asks without waiting, to learn when the Chief has resumed it.
            let is_healthy = reporter.update(|condition| condition.health.is_none_or(|health| health == HEALTHY));
            let reply = if is_healthy { client.wait(claim, LONG_WAIT).await } else { client.call(claim).await };
            match reply {
                Err(Refusal { code: Code::AgentPaused | Code::AgentQuarantined | Code::BudgetExceeded, .. }) => {
                    sleep(HELD_PAUSE).await
                }
                Err(Refusal { code: Code::NothingReady, .. }) => reporter.declare_health(HEALTHY, None).await,
                // `stale_fence` here means that we were found unreachable. The next heartbeat puts that right.
                Err(Refusal { code: Code::Unavailable | Code::RateLimited | Code::StaleFence, .. }) => {}
                claimed => return claimed.map(Some),
            }
            sleep(BOARD_PAUSE).await;
        }
    };
    let exits_when_idle = board.exits_when_idle();
    let idling = async {
        loop {
            sleep(BOARD_PAUSE).await;
            if board.next().await?.is_idle() {
                return Ok(None);
            }
        }
    };
    tokio::select! {
        biased;
        claimed = claiming => claimed,
        idle = idling, if exits_when_idle => idle,
    }
}
