//! The link between an attempt and whatever is running for it. Output and events go one way, and control the other.

use std::{
    fmt::Display,
    io,
    time::{Duration, Instant},
};

use crewbus_exec::{Capture, OutputSink};
use crewbus_harness::Usage;
use crewbus_protocol::{
    Label, TaskId, Timestamp,
    usage::{RecordUsage, Sample, TokenCounts, TokenUsage},
};
use crewbus_repo::config::AttemptLimits;
use tokio::time::sleep;

use super::report::RunEnd;
use crate::{
    renewer::{LeaseAction, LeaseRenewer, POLL_INTERVAL},
    session::AgentSession,
};

/// What an executor tells its attempt, apart from output.
pub enum ExecutorEvent<'a> {
    /// The named program is about to start.
    Starting(&'a str),
    /// A remark of ours, for the attempt's log.
    Note(&'a str),
    /// The agent last showed a sign of life at this time.
    Active(Timestamp),
    /// What the agent used in all. A call through the `runner` service needs no such event, because the bus records it.
    Usage { usage: Usage, model: Option<Label> },
}

/// What an attempt tells its executor.
pub enum Control {
    /// The claim is unconfirmed, so the agent must write nothing until it is resumed.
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
        Self { session, sink, limits, purpose: RunPurpose::Attempt, task_id, renewer, deadline }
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
            ExecutorEvent::Usage { usage, model } => self.record_usage(usage, model).await,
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
        let control = match self.renewer.required_action()? {
            LeaseAction::Freeze => Control::Freeze,
            LeaseAction::Resume => Control::Resume,
            LeaseAction::Kill(refusal) => Control::Stop(RunEnd::ClaimLost(refusal)),
        };
        Some(control)
    }

    /// Runs `work` unless the worker has to stop first. This is all the control that an executor needs if it writes
    /// no files.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, RunEnd> {
        self.session.unless_stopped(work).await.map_err(RunEnd::Stopped)
    }

    /// Waits until the claim is confirmed. No process may be started before that, or after an error.
    pub async fn wait_for_claim(&mut self) -> Result<(), RunEnd> {
        match self.session.unless_stopped(self.renewer.wait_until_held()).await {
            Ok(held) => held.map_err(RunEnd::ClaimLost),
            Err(stop) => Err(RunEnd::Stopped(stop)),
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.renewer.is_frozen()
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

    async fn record_usage(&self, usage: Usage, model: Option<Label>) {
        let description = describe_usage(usage);
        self.sink.log_note(&description);
        self.log(description);

        let tokens = TokenUsage {
            tokens: TokenCounts::in_and_out(usage.input_tokens, usage.output_tokens),
            cost_usd: usage.cost_usd.filter(|cost| *cost > 0.0),
        };
        if !tokens.is_empty() {
            let sample = Sample { usage: tokens, model, ..self.usage_labels() };
            let request = RecordUsage { samples: vec![sample], from_wrapper: true };
            if let Err(refusal) = self.session.short_timeout_client().call(&request).await {
                let task_id = &self.task_id;
                self.session.warn(format!("{task_id}: its usage counts only in the worker's totals: {refusal}"));
            }
        }

        self.session.reporter.with_status(|status| status.usage.add(usage));
        self.session.reporter.report_now().await;
    }
}

fn describe_usage(usage: Usage) -> String {
    if usage.is_unknown() {
        return "it has not said how many tokens it used".to_owned();
    }
    let mut text = format!("used {} tokens in and {} out", usage.input_tokens, usage.output_tokens);
    if let Some(cost) = usage.cost_usd {
        text += &format!(", about ${cost:.2}");
    }
    text
}
