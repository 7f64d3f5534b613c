//! One attempt at a task, carried out by a remote agent.
//!
//! [`send`] gets the task to the remote agent, and [`follow`] follows the remote task until it stops. This file keeps
//! the claim alive meanwhile, and reports the end to `delegation`.
//!
//! The steps return `Result<_, AttemptEnd>`. There an `Err` means that the attempt is over, even if it ended well, so
//! that `?` leaves from any depth.

mod follow;
mod remote_task;
mod send;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use chrono::Utc;
use crewbus_http::{JOB_RETRY_DELAY, outgoing::OutgoingError};
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Refusal,
    a2a::{OutboundTask, UpdateOutboundTask},
    delegation::{AskDelegator, GiveUp, Renew, Submit},
    format_duration, json_encoded_len, limits, shorten,
    task::Task,
    truncate_to_json_bytes,
};
use tokio::time::{Instant, sleep, timeout};

use super::{BUS_CALL_TIMEOUT, Worker};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// A result that is too long is cut to this, which leaves room for a note that says so.
const CUT_RESULT_BYTES: usize = limits::MAX_TASK_TEXT_BYTES - 2 * limits::KIB;

/// Why an attempt is over. The reason for a failure is the rest of a sentence that begins with the agent's name.
enum AttemptEnd {
    /// The remote agent has completed the task, with this result.
    Completed(String),
    /// The remote agent has asked this question.
    AskedQuestion(String),
    /// The remote agent says that the task has failed, or was rejected or canceled.
    RemoteFailed(String),
    /// The remote agent cannot be reached, is too slow, or sends answers that cannot be used.
    RemoteDown(String),
    /// The task is no longer this attempt's, so there is nothing to report.
    Lost,
}

impl AttemptEnd {
    fn timed_out(limit: Duration) -> Self {
        Self::RemoteDown(format!("took over {}", format_duration(limit)))
    }
}

impl From<OutgoingError> for AttemptEnd {
    fn from(error: OutgoingError) -> Self {
        Self::RemoteDown(error.to_string())
    }
}

/// An attempt cannot go on if it cannot read or change its outbound task.
impl From<Refusal> for AttemptEnd {
    fn from(_: Refusal) -> Self {
        Self::Lost
    }
}

struct Attempt {
    worker: Worker,
    /// The crew's task, as it was when the attempt began.
    task: Task,
    fence: Fence,
    /// The outbound task, as the ledger has it.
    outbound: Option<OutboundTask>,
    /// Whether a message is on its way to the remote agent.
    is_sending: Arc<AtomicBool>,
    /// The state of the remote task that was last reported to ASP.
    reported_state: String,
    last_progress: Option<ProgressReport>,
}

/// A message of the remote agent's that was shown as the task's progress.
struct ProgressReport {
    text: String,
    at: Instant,
}

/// Runs an attempt until it ends, or until its claim is lost.
pub async fn run(task: Task, fence: Fence, mut worker: Worker) {
    worker.remote.trace.clone_from(&task.trace);
    worker.service_client = worker.service_client.with_timeout(BUS_CALL_TIMEOUT);

    let client = worker.run.client.clone();
    let renewal = Renew { id: task.id.clone(), fence };
    let is_sending = Arc::new(AtomicBool::new(false));
    let mut attempt = Attempt {
        worker,
        task,
        fence,
        outbound: None,
        is_sending: is_sending.clone(),
        reported_state: "unknown".to_owned(),
        last_progress: None,
    };

    let end = tokio::select! {
        Err(end) = attempt.run_until_end() => end,
        () = renew_until_lost(&client, &renewal, &is_sending) => return,
    };
    attempt.report(end).await;
}

/// Renews the claim, and returns once it has been lost and the attempt can safely be dropped.
async fn renew_until_lost(client: &Client, renewal: &Renew, is_sending: &AtomicBool) {
    loop {
        match client.call(renewal).await {
            Err(refusal) if !refusal.code.is_transient() => break,
            _ => sleep(RENEWAL_INTERVAL).await,
        }
    }

    // Only the answer to a message says which remote task there is to cancel, so the attempt has to wait for it.
    while is_sending.load(Ordering::Relaxed) {
        sleep(JOB_RETRY_DELAY).await;
    }
}

impl Attempt {
    async fn run_until_end(&mut self) -> Result<Infallible, AttemptEnd> {
        let started = self.start_remote_task().await?;
        self.is_sending.store(false, Ordering::Relaxed);

        // The time counts from the last message, even if an earlier attempt sent that.
        let limit = self.time_limit();
        let elapsed = (Utc::now() - self.sent_outbound().sent_at).to_std().unwrap_or_default();
        self.report_remote_status(&started.task).await?;
        match timeout(limit.saturating_sub(elapsed), self.follow(started)).await {
            Ok(result) => result,
            Err(_) => Err(AttemptEnd::timed_out(limit)),
        }
    }

    /// How long the remote agent may take over one message.
    fn time_limit(&self) -> Duration {
        Duration::from_millis(self.worker.remote.agent.timeout_ms)
    }

    fn sent_outbound(&self) -> &OutboundTask {
        self.outbound.as_ref().expect("the outbound task is recorded before it is sent")
    }

    /// Records a new state of the outbound task, under this attempt's fence. It fails if anyone else has changed it.
    async fn save_outbound(&mut self, outbound: OutboundTask) -> Result<(), Refusal> {
        let request = UpdateOutboundTask {
            task_id: self.task.id.clone(),
            from: self.outbound.clone(),
            to: Some(OutboundTask { fence: self.fence, ..outbound }),
        };
        self.outbound = self.worker.service_client.call(&request).await?.task;
        Ok(())
    }

    /// Tells `delegation` how the attempt has ended.
    async fn report(&self, end: AttemptEnd) {
        let client = &self.worker.run.client;
        let id = self.task.id.clone();
        let fence = self.fence;
        self.worker.is_remote_down.store(matches!(end, AttemptEnd::RemoteDown(_)), Ordering::Relaxed);

        let reply = match end {
            AttemptEnd::Completed(result) => {
                let summary = Some(self.cut_to_fit(&self.worker.remote.redact(&result)));
                client.call(&Submit { id, fence, commit: None, summary, evidence: None }).await
            }
            AttemptEnd::AskedQuestion(question) => {
                let question = self.redact_and_shorten(&question);
                client.call(&AskDelegator { id, fence, question, commit: None }).await
            }
            AttemptEnd::RemoteFailed(reason) | AttemptEnd::RemoteDown(reason) => {
                client.call(&self.give_up_request(&reason)).await
            }
            AttemptEnd::Lost => return,
        };

        // After a transient failure the claim runs out, and the next attempt finds the same remote task.
        if let Err(refusal) = reply
            && !refusal.code.is_transient()
        {
            let give_up = self.give_up_request(&format!("answered, and the bus refused that: {refusal}"));
            if let Err(refusal) = client.call(&give_up).await {
                tracing::debug!("the end of the attempt at {} was not recorded: {refusal}", self.task.id);
            }
        }
    }

    fn give_up_request(&self, reason: &str) -> GiveUp {
        let sentence = format!("{} {reason}", self.worker.remote.agent.name);
        GiveUp { id: self.task.id.clone(), fence: self.fence, reason: self.redact_and_shorten(&sentence) }
    }

    fn redact_and_shorten(&self, text: &str) -> String {
        shorten(&self.worker.remote.redact(text), limits::MAX_SHORT_TEXT_CHARS)
    }

    /// Cuts a result that is too long for a submission, and says where the whole of it is.
    fn cut_to_fit(&self, result: &str) -> String {
        if json_encoded_len(result) <= limits::MAX_TASK_TEXT_BYTES {
            return result.to_owned();
        }

        let remote_task_id = self.outbound.as_ref().and_then(|outbound| outbound.remote_task_id.as_ref());
        let pointer = remote_task_id.map(|id| format!(" Its author's task {id} has all of it.")).unwrap_or_default();
        let beginning = truncate_to_json_bytes(result, CUT_RESULT_BYTES);
        format!("{beginning}\n[Cut from {} bytes.{pointer}]", result.len())
    }
}
