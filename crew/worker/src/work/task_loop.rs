//! A worker's main loop: claim a task, make an attempt, and wait if the attempt calls for that.

use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{Local, Utc};
use crewbus_local::time::millis;
use crewbus_protocol::{
    Refusal, Timestamp,
    delegation::{Claim, Claimed, Release, ReportStackProblem, StackProblem},
    task::Task,
};
use crewbus_repo::{Project, slot::Slot};
use tokio::{signal::unix::Signal, time::sleep};

use super::{WorkSummary, Worker, claim};
use crate::{
    agent_program::AgentProgram,
    attempt::{self, AttemptResult},
    board::BoardWatcher,
    executor::require_provider,
    session::{AgentSession, Stop},
};

/// The first wait after a rate limit with no known end, and after an outage. Each further wait in a row is twice as
/// long.
const FIRST_RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
const FIRST_OUTAGE_WAIT: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(30 * 60);
/// The longest wait for a rate limit with a known end. Some plans have a weekly limit.
const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_secs(7 * 24 * 3_600);
/// How often the wall clock is read during such a wait.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// How often committed settings with an error are read again.
const SETTINGS_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Why the loop ends.
enum LoopExit {
    /// The worker was asked to exit after its current task.
    Drained,
    /// The crew is idle, and the worker was started with `--until-idle`.
    Idle,
    Stopped(Stop),
    Failed(Refusal),
}

pub struct TaskLoop<'a> {
    worker: Worker,
    session: &'a mut AgentSession,
    /// The signal that asks the worker to exit after its current task.
    drain: Signal,
    /// The slot that the worker keeps from one attempt to the next.
    slot: Option<Slot>,
    summary: WorkSummary,
    /// How many attempts in a row have ended with a wait.
    consecutive_waits: u32,
    started_at: Instant,
}

impl<'a> TaskLoop<'a> {
    pub fn new(worker: Worker, session: &'a mut AgentSession, drain: Signal) -> Self {
        Self {
            worker,
            session,
            drain,
            slot: None,
            summary: WorkSummary::default(),
            consecutive_waits: 0,
            started_at: Instant::now(),
        }
    }

    pub async fn run(mut self) -> Result<WorkSummary> {
        self.refresh_settings();
        if let AgentProgram::Provider { name, .. } = &self.worker.settings.current().program {
            require_provider(name, &self.session.client).await?;
        }

        let exit = loop {
            if let Err(exit) = self.work_on_next_task().await {
                break exit;
            }
        };
        match exit {
            LoopExit::Drained | LoopExit::Idle => {}
            LoopExit::Stopped(stop) => stop.into_result()?,
            LoopExit::Failed(refusal) => return Err(refusal.into()),
        }

        self.summary.usage = self.session.reporter.with_status(|status| status.usage);
        Ok(self.summary)
    }

    async fn work_on_next_task(&mut self) -> Result<(), LoopExit> {
        self.session.set_busy(false);
        let claimed = self.claim_next_task().await?;

        self.refresh_settings();
        let project = self.worker.context.project_for(&claimed);
        if self.needs_slot() {
            if self.report_if_base_is_missing(&claimed, &project).await {
                self.release(claimed.task, "its branch is gone").await;
                return Ok(());
            }
            if let Some(error) = committed_settings_error(&project).await {
                self.release(claimed.task, "the committed settings have a mistake").await;
                return self.wait_for_valid_settings(error, project).await;
            }
        } else if !claimed.task.files.is_empty() {
            // Since this worker asked for a task, its settings have made it a model, which has no files.
            self.release(claimed.task, "its worker's settings have changed").await;
            return Ok(());
        }

        self.session.set_busy(true);
        self.session.reporter.report_healthy().await;
        let settings = self.worker.settings.current();
        let result = attempt::run(claimed, &self.worker.context, settings, &mut self.slot, self.session).await;
        self.handle_result(result).await
    }

    /// Returns true if the task's branch is gone, and the bus has taken note. It then holds that branch's tasks back, and
    /// asks the Chief. Any error is left for the attempt to report.
    async fn report_if_base_is_missing(&self, claimed: &Claimed, project: &Project) -> bool {
        let report = async {
            let stack = project.stack_id().await?;
            if claimed.task.repository.is_none() || project.read_branch(&stack.base).await?.is_some() {
                return Ok(false);
            }
            let problem = Some(StackProblem::BaseMissing { replacement: project.replacement_for(&stack.base).await? });
            self.session.client.call(&ReportStackProblem { stack, problem }).await?;
            anyhow::Ok(true)
        };
        report.await.unwrap_or(false)
    }

    fn refresh_settings(&mut self) {
        self.worker.settings.refresh(&self.worker.context.project);
    }

    fn needs_slot(&self) -> bool {
        self.worker.settings.current().program.needs_slot()
    }

    async fn claim_next_task(&mut self) -> Result<Claimed, LoopExit> {
        let client = self.session.client.clone();
        let reporter = self.session.reporter.clone();
        let repository = &self.worker.context.repository;
        let request = Claim {
            id: None,
            repository: Some(repository.clone()),
            base: self.worker.context.only_branch.clone(),
            ttl_ms: millis(Some(self.session.heartbeat.ttl())),
            no_files: !self.needs_slot(),
            only_delegated: false,
            leave_to: self.worker.settings.current().leaves_tasks_to.clone(),
        };
        let board_watcher = BoardWatcher::new(&client, &self.worker.context, self.worker.options.idle);

        let next_task = claim::next_task(&client, &request, self.started_at, &reporter, board_watcher);
        match self.unless_exiting(next_task).await? {
            Ok(Some(claimed)) => Ok(claimed),
            Ok(None) => Err(LoopExit::Idle),
            Err(refusal) => Err(LoopExit::Failed(refusal)),
        }
    }

    /// Gives a task back before an attempt has begun.
    async fn release(&self, task: Task, reason: &str) {
        let fence = task.fence.unwrap_or_default();
        let request = Release { id: task.id, fence, reason: Some(reason.to_owned()), commit: None };
        if let Err(refusal) = self.session.client.call(&request).await {
            self.session.log(refusal);
        }
    }

    async fn handle_result(&mut self, result: AttemptResult) -> Result<(), LoopExit> {
        match result {
            AttemptResult::Submitted => self.summary.submitted += 1,
            AttemptResult::Failed => self.summary.failed += 1,
            AttemptResult::Interrupted => {}
            AttemptResult::Stopped(stop) => return Err(LoopExit::Stopped(stop)),
            AttemptResult::RateLimited(limit_end) => {
                let until = match limit_end {
                    Some(limit_end) if limit_end > Utc::now() => limit_end.min(Utc::now() + MAX_RATE_LIMIT_WAIT),
                    _ => self.end_of_backoff(FIRST_RATE_LIMIT_WAIT),
                };
                return self.wait_for_vendor("rate-limited", until).await;
            }
            AttemptResult::Outage => {
                let until = self.end_of_backoff(FIRST_OUTAGE_WAIT);
                return self.wait_for_vendor("dependency-down", until).await;
            }
            // The cause may pass, as when the network is down.
            AttemptResult::NotStarted => {
                self.consecutive_waits += 1;
                return self.unless_exiting(sleep(self.session.heartbeat.interval)).await;
            }
        }
        self.consecutive_waits = 0;
        Ok(())
    }

    fn end_of_backoff(&self, first_wait: Duration) -> Timestamp {
        let wait = first_wait.saturating_mul(2u32.saturating_pow(self.consecutive_waits));
        Utc::now() + wait.min(MAX_BACKOFF)
    }

    /// Waits until the given time, and reports `health` meanwhile.
    async fn wait_for_vendor(&mut self, health: &'static str, until: Timestamp) -> Result<(), LoopExit> {
        self.consecutive_waits += 1;
        self.session.set_busy(false);
        self.session.reporter.report_health(health, Some(format!("until {}", until.format("%F %R UTC")))).await;
        self.session.log(format!("{health}; waiting until {}", until.with_timezone(&Local).format("%F %T")));
        self.wait_then_report_healthy(sleep_until_wall_clock(until)).await
    }

    /// Reports the error as the worker's health, until the owner has committed a fix.
    async fn wait_for_valid_settings(&mut self, error: Refusal, project: Project) -> Result<(), LoopExit> {
        if self.worker.options.idle.until_idle {
            return Err(LoopExit::Failed(error));
        }
        let text = format!("it waits for the committed settings to be corrected: {error}");
        self.session.log(&text);
        self.session.reporter.report_degraded(&text).await;

        let corrected = async {
            while committed_settings_error(&project).await.is_some() {
                sleep(SETTINGS_POLL_INTERVAL).await;
            }
        };
        self.wait_then_report_healthy(corrected).await
    }

    async fn wait_then_report_healthy(&mut self, wait: impl Future<Output = ()>) -> Result<(), LoopExit> {
        let waited = self.unless_exiting(wait).await;
        if !matches!(waited, Err(LoopExit::Stopped(_))) {
            self.session.reporter.report_healthy().await;
        }
        waited
    }

    /// Runs `work` to its end, unless the worker is stopped or drained first.
    async fn unless_exiting<T>(&mut self, work: impl Future<Output = T>) -> Result<T, LoopExit> {
        tokio::select! {
            biased;
            stop = self.session.stopped() => Err(LoopExit::Stopped(stop)),
            _ = self.drain.recv() => Err(LoopExit::Drained),
            output = work => Ok(output),
        }
    }
}

/// What is wrong with the settings on the owner's branch. Any other error is left for the attempt to report.
async fn committed_settings_error(project: &Project) -> Option<Refusal> {
    match project.committed_config().await {
        Ok(_) => None,
        Err(error) => error.downcast().ok(),
    }
}

/// Sleeps by the wall clock. Unlike a timer, that keeps running while the machine is suspended.
async fn sleep_until_wall_clock(until: Timestamp) {
    while let Ok(remaining) = (until - Utc::now()).to_std() {
        sleep(remaining.min(CLOCK_POLL_INTERVAL)).await;
    }
}
