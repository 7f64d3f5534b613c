//! The link between an attempt and whatever is running for it. Output and events go one way, and control the other.

use std::{
    fmt::Display,
    io,
    time::{Duration, Instant},
};

use crewbus_exec::{Capture, Launch, OutputSink};
use crewbus_harness::UsageReader;
use crewbus_protocol::{Code, TaskId, Timestamp, task::Task, usage::Sample};
use crewbus_repo::config::AttemptLimits;
use tokio::time::sleep;

use super::{
    meter::{Account, UsageMeter, UsageSummary},
    report::RunEnd,
};
use crate::{
    renewer::{LeaseAction, LeaseRenewer, POLL_INTERVAL},
    session::AgentSession,
};

/// How long an agent stays frozen for a spent budget, if the bus does not end its attempt.
const BUDGET_HOLD: Duration = Duration::from_secs(30);

/// What an executor tells its attempt, apart from output.
pub enum ExecutorEvent<'a> {
    /// The named program is about to start.
    Starting(&'a str),
    /// A remark of ours, for the attempt's log.
    Note(&'a str),
    /// The agent last showed a sign of life at this time.
    Active(Timestamp),
    /// What the agent has used in all. Its meter has told the bus.
    Used(&'a UsageSummary),
}

/// What an attempt tells its executor.
pub enum Control {
    /// The claim is unconfirmed or a budget is spent, so the agent must do nothing until it is resumed.
    Freeze,
    Resume,
    /// The agent must stop, and this is how its run has ended.
    Stop(RunEnd),
}

/// Why an agent is run.
#[derive(Clone, Copy, PartialEq)]
pub enum RunPurpose {
    /// It makes an attempt at a task that it has claimed.
    Attempt,
    /// It does a finished task again, as a test. It holds no claim, and the task is not charged.
    Replay,
}

/// One attempt's connection to the bus and to its log. The claim is renewed for as long as this lives.
pub struct AttemptLink<'a> {
    pub session: &'a mut AgentSession,
    pub sink: OutputSink,
    pub limits: AttemptLimits,
    pub purpose: RunPurpose,
    task_id: TaskId,
    renewer: LeaseRenewer,
    deadline: Instant,
    /// It is present while the agent is frozen because a budget is spent.
    budget_hold: Option<BudgetHold>,
}

/// The bus ends an attempt whose budget is spent, a moment after it has told the worker. The agent is frozen meanwhile.
/// It is not killed, because the Chief may extend the budget in that moment, and then the attempt goes on.
struct BudgetHold {
    reason: String,
    until: Instant,
}

impl<'a> AttemptLink<'a> {
    /// The time limit of the attempt counts from this call.
    pub fn new(
        session: &'a mut AgentSession,
        task_id: TaskId,
        renewer: LeaseRenewer,
        sink: OutputSink,
        limits: AttemptLimits,
    ) -> Self {
        let deadline = Instant::now() + limits.timeout;
        Self { session, sink, limits, purpose: RunPurpose::Attempt, task_id, renewer, deadline, budget_hold: None }
    }

    /// Writes a line about the task to the worker's log.
    pub fn log(&self, text: impl Display) {
        self.session.log(format!("{}: {text}", self.task_id));
    }

    /// Opens a pipe for output, which includes a harness's tool calls. It leads to the attempt's log, with secrets
    /// redacted.
    pub fn capture_output(&self) -> io::Result<Capture> {
        Capture::new(&self.sink)
    }

    pub async fn send(&self, event: ExecutorEvent<'_>) {
        match event {
            ExecutorEvent::Starting(program) => self.sink.log_note(&format!("{} runs {program}", self.session.name())),
            ExecutorEvent::Note(text) => self.sink.log_note(text),
            ExecutorEvent::Active(at) => self.session.reporter.with_status(|status| status.record_activity(at)),
            ExecutorEvent::Used(summary) => {
                for line in summary.describe() {
                    self.sink.log_note(&line);
                    self.log(line);
                }
                if !summary.tokens.is_zero() {
                    self.session.reporter.report_now().await;
                }
            }
        }
    }

    /// Waits for control for a moment, and returns `None` if there is none. It is safe to cancel.
    ///
    /// An executor that runs a process must call this in a loop for as long as the process lives.
    pub async fn poll_control(&mut self) -> Option<Control> {
        tokio::select! {
            stop = self.session.stopped() => return Some(Control::Stop(RunEnd::Stopped(stop))),
            () = sleep(POLL_INTERVAL) => {}
        }
        match self.renewer.required_action() {
            Some(LeaseAction::Kill(refusal)) => Some(Control::Stop(RunEnd::ClaimLost(refusal))),
            _ if self.budget_hold.is_some() => self.poll_budget_hold().await,
            Some(LeaseAction::Freeze) => Some(Control::Freeze),
            Some(LeaseAction::Resume) => Some(Control::Resume),
            None => None,
        }
    }

    /// What to do with the agent, now that the bus has said that a budget is spent.
    pub fn stop_for_budget(&mut self, reason: String) -> Control {
        if self.purpose == RunPurpose::Replay {
            return budget_stop(&reason);
        }
        self.budget_hold = Some(BudgetHold { reason, until: Instant::now() + BUDGET_HOLD });
        Control::Freeze
    }

    async fn poll_budget_hold(&mut self) -> Option<Control> {
        // If the bus does not answer, the agent stays frozen.
        let claimed = self.session.short_timeout_client().claimed_tasks().await.ok()?;
        let hold = self.budget_hold.as_ref()?;
        if !claimed.iter().any(|task| task.id == self.task_id) {
            return Some(budget_stop(&hold.reason));
        }
        if Instant::now() < hold.until || self.renewer.is_frozen() {
            return None;
        }
        self.budget_hold = None;
        Some(Control::Resume)
    }

    /// Runs `work` unless the worker has to stop first. This is all the control that an executor needs if it writes
    /// no files.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, RunEnd> {
        self.session.unless_stopped(work).await.map_err(RunEnd::Stopped)
    }

    /// Waits until the claim is confirmed. No process may be started before that, or after an error.
    pub async fn wait_for_claim(&mut self) -> Result<(), RunEnd> {
        self.budget_hold = None;
        match self.session.unless_stopped(self.renewer.wait_until_held()).await {
            Ok(held) => held.map_err(RunEnd::ClaimLost),
            Err(stop) => Err(RunEnd::Stopped(stop)),
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.renewer.is_frozen() || self.budget_hold.is_some()
    }

    pub fn is_past_deadline(&self) -> bool {
        Instant::now() > self.deadline
    }

    pub fn extend_deadline(&mut self, extension: Duration) {
        self.deadline += extension;
    }

    /// A sample with no usage, which says what this run's usage is for.
    pub fn usage_labels(&self) -> Sample {
        match self.purpose {
            RunPurpose::Attempt => Sample { task_id: Some(self.task_id.clone()), ..Sample::default() },
            RunPurpose::Replay => Sample { kind: "replay".parse().ok(), ..Sample::default() },
        }
    }

    /// Starts to record what the process of `launch` uses for `task`.
    pub fn start_meter(&self, reader: UsageReader, launch: &Launch, task: &Task) -> UsageMeter {
        let fence = task.fence.filter(|_| self.purpose == RunPurpose::Attempt);
        let account = Account {
            client: self.session.client.clone(),
            labels: Sample { fence, ..self.usage_labels() },
            status: Some(self.session.reporter.clone()),
        };
        UsageMeter::start(reader, launch, account)
    }
}

fn budget_stop(reason: &str) -> Control {
    Control::Stop(RunEnd::ClaimLost(Code::BudgetExceeded.because(format!("a budget is spent: {reason}"))))
}
