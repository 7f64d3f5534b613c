//! Follows a remote task, by stream where the agent offers one and otherwise by polling, and reports how it is going.

use std::{convert::Infallible, time::Duration};

use a2a::{Task, TaskState};
use crewbus_http::outgoing::OutgoingError;
use crewbus_protocol::{a2a::OutboundTask, asp::EventType, delegation::Progress};
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Attempt, AttemptEnd, ProgressReport,
    remote_task::{self, StartedTask},
};
use crate::{
    dialect::old_state_name,
    jobs::outbound::{convert, remote_client::UpdateStream},
};

/// A stream that is silent for this long may be dead, so the task is read again.
const STREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause between polls doubles from the first to the longest.
const FIRST_POLL_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(5);
/// The attempt fails when this many reads in a row have failed. Each read also has retries of its own.
const MAX_READ_TRIES: u32 = 4;
const READ_RETRY_DELAY: Duration = Duration::from_secs(1);
/// Progress that comes sooner than this after the last is not reported.
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

impl Attempt {
    pub(super) async fn follow(&mut self, started: StartedTask) -> Result<Infallible, AttemptEnd> {
        let StartedTask { mut task, mut updates } = started;
        let id = task.id.clone();
        let mut pause = FIRST_POLL_PAUSE;
        loop {
            if let Some(stream) = &mut updates {
                self.follow_stream(&mut task, stream).await?;
            }

            sleep(pause).await;
            pause = LONGEST_POLL_PAUSE.min(pause * 2);
            task = self.read_remote_task(&id).await?;
            self.report_remote_status(&task).await?;

            // If the subscription fails, the task is polled until one succeeds.
            let remote = &self.worker.remote;
            updates = if remote.agent.streams { remote.subscribe_to_task(&id).await.ok() } else { None };
        }
    }

    /// Returns `Ok` when the stream ends, fails or falls silent before the task has stopped.
    async fn follow_stream(&mut self, task: &mut Task, stream: &mut UpdateStream) -> Result<(), AttemptEnd> {
        while let Ok(Some(Ok(item))) = timeout(STREAM_IDLE_TIMEOUT, stream.next()).await {
            remote_task::apply_item(task, item);
            self.report_remote_status(task).await?;
        }
        Ok(())
    }

    pub(super) async fn read_remote_task(&self, id: &str) -> Result<Task, OutgoingError> {
        for _ in 1..MAX_READ_TRIES {
            if let Ok(task) = self.worker.remote.get_task(id).await {
                return Ok(task);
            }
            sleep(READ_RETRY_DELAY).await;
        }
        self.worker.remote.get_task(id).await
    }

    /// Reports the remote task's state and progress to the bus, and ends the attempt if the task has stopped.
    pub(super) async fn report_remote_status(&mut self, task: &Task) -> Result<(), AttemptEnd> {
        if self.is_question_already_answered(task) {
            return Ok(());
        }
        self.report_state_change(task).await;

        match task.status.state {
            TaskState::Completed => Err(AttemptEnd::Completed(convert::result_text(task))),
            TaskState::Failed | TaskState::Rejected | TaskState::Canceled => {
                Err(AttemptEnd::RemoteFailed(format!("says that it is {}", describe_status(task))))
            }
            _ if is_asking(task) => {
                let asked = Some(remote_task::status_digest(task));
                let outbound = OutboundTask { asked, is_answered: false, ..self.sent_outbound().clone() };
                self.save_outbound(outbound).await?;
                Err(AttemptEnd::AskedQuestion(question_text(task)))
            }
            _ => {
                self.report_progress(convert::status_text(task)).await;
                Ok(())
            }
        }
    }

    /// A remote agent goes on showing its question until it has processed the answer.
    fn is_question_already_answered(&self, task: &Task) -> bool {
        let outbound = self.sent_outbound();
        is_asking(task) && outbound.is_answered && outbound.asked == Some(remote_task::status_digest(task))
    }

    /// Shows the remote task's state in ASP, under the remote agent's name. The attempt goes on even if that fails.
    async fn report_state_change(&mut self, task: &Task) {
        let state = old_state_name(&task.status.state);
        if state == self.reported_state {
            return;
        }

        let change = json!({
            "dimension": "task",
            "taskId": self.sent_outbound().remote_task_id,
            "contextId": task.context_id,
            "from": self.reported_state,
            "to": state,
        });
        let run = &self.worker.run;
        if let Err(refusal) = run.client.call(&run.next_event(EventType::StateChange, change)).await {
            tracing::debug!("the remote state of {} was not reported: {refusal}", self.task.id);
        }
        self.reported_state = state;
    }

    /// Shows the remote agent's message as the task's progress. The attempt goes on even if that fails.
    async fn report_progress(&mut self, text: String) {
        let last = self.last_progress.as_ref();
        let is_repeated = last.is_some_and(|last| last.text == text);
        let is_too_soon = last.is_some_and(|last| last.at.elapsed() < MIN_PROGRESS_INTERVAL);
        if text.is_empty() || is_repeated || is_too_soon {
            return;
        }

        let progress = Progress { id: self.task.id.clone(), note: self.redact_and_shorten(&text) };
        if let Err(refusal) = self.worker.run.client.call(&progress).await {
            tracing::debug!("the progress of {} was not reported: {refusal}", self.task.id);
        }
        self.last_progress = Some(ProgressReport { text, at: Instant::now() });
    }
}

fn is_asking(task: &Task) -> bool {
    matches!(task.status.state, TaskState::InputRequired | TaskState::AuthRequired)
}

/// The question to pass to the delegator. Unless it is a plain request for input, it names the task's state too.
fn question_text(task: &Task) -> String {
    let text = convert::status_text(task);
    if task.status.state == TaskState::InputRequired && !text.is_empty() { text } else { describe_status(task) }
}

/// The state, and the agent's message if there is one, such as `failed: the disk is full`.
fn describe_status(task: &Task) -> String {
    let state = old_state_name(&task.status.state);
    let text = convert::status_text(task);
    if text.is_empty() { state } else { format!("{state}: {text}") }
}
