//! One attempt, done by a remote agent.
//!
//! A message is recorded before it is sent, and the remote's task as soon as it is known. So whoever comes next follows
//! that task instead of sending again. A task that may have arrived is never repeated: only the Chief's retry does that.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use a2a::{Message, TaskState};
use chrono::Utc;
use crewbus_http::{JOB_RETRY_DELAY, outgoing::OutgoingError};
use crewbus_protocol::{
    Fence, Refusal,
    a2a::{MAX_ID_CHARS, OutboundTask, ShowOutboundTask, UpdateOutboundTask},
    asp::EventType,
    delegation::{AskDelegator, GiveUp, Progress, Renew, Submit},
    format_duration, json_encoded_len, limits, sha256, shorten,
    task::{AttemptOutcome, Task},
    truncate_to_json_bytes,
};
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{Worker, peer::Items, wording};

const RENEWAL: Duration = Duration::from_secs(5);
/// A stream that says nothing for this long may be dead, so the task is read afresh.
const QUIET: Duration = Duration::from_secs(60);
const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(5);
/// Readings in a row that may fail. Each has its own retries.
const FAILURES: u32 = 4;
const BETWEEN_NOTES: Duration = Duration::from_secs(2);

/// Why an attempt is over.
enum End {
    Result(String),
    Question(String),
    /// The remote's own verdict, or with `is_down` our finding that it cannot be used.
    Failure {
        why: String,
        is_down: bool,
    },
    /// The task is no longer this attempt's.
    Lost,
}

impl From<OutgoingError> for End {
    fn from(trouble: OutgoingError) -> Self {
        Self::Failure { why: trouble.to_string(), is_down: true }
    }
}

impl From<Refusal> for End {
    fn from(_: Refusal) -> Self {
        Self::Lost
    }
}

/// The remote's task, and its stream if one is open.
type Following = (a2a::Task, Option<Items>);

struct Attempt {
    worker: Worker,
    task: Task,
    fence: Fence,
    /// As the ledger has it.
    errand: Option<OutboundTask>,
    /// While a message is on its way. Only its answer says what there is to cancel, so that is awaited.
    is_sending: Arc<AtomicBool>,
    state: String,
    note: (String, Option<Instant>),
}

fn digest(task: &a2a::Task) -> String {
    let a2a::TaskStatus { message, timestamp, .. } = &task.status;
    let said = (message.as_ref().map(|message| &message.message_id), wording::said(message.as_ref()));
    sha256(json!([wording::state(task), said, timestamp.filter(|_| message.is_none())]).to_string())[..16].to_owned()
}

fn in_time<T>(result: Result<T, tokio::time::error::Elapsed>, limit: Duration) -> Result<T, End> {
    result.map_err(|_| End::Failure { why: format!("took over {}", format_duration(limit)), is_down: true })
}

pub async fn run(task: Task, mut worker: Worker) {
    let (Some(fence), id, client) = (task.fence, task.id.clone(), worker.run.client.clone()) else { return };
    worker.peer.trace.clone_from(&task.trace);
    worker.own = worker.own.with_timeout(super::HEARTBEAT);
    let is_sending = Arc::<AtomicBool>::default();
    let mut attempt = Attempt {
        worker,
        task,
        fence,
        errand: None,
        is_sending: is_sending.clone(),
        state: "unknown".to_owned(),
        note: (String::new(), None),
    };
    let hold = async {
        while !client.call(&Renew { id: id.clone(), fence }).await.is_err_and(|refusal| !refusal.code.is_transient()) {
            sleep(RENEWAL).await;
        }
        while is_sending.load(Relaxed) {
            sleep(JOB_RETRY_DELAY).await;
        }
    };
    let end = tokio::select! {
        Err(end) = attempt.pursue() => end,
        () = hold => return,
    };
    let Worker { peer, is_down, .. } = &attempt.worker;
    let give_up = |why: &str| {
        let reason = shorten(&peer.scrub(&format!("{} {why}", peer.remote.name)), limits::MAX_SHORT_TEXT_CHARS);
        GiveUp { id: id.clone(), fence, reason }
    };
    is_down.store(matches!(end, End::Failure { is_down: true, .. }), Relaxed);
    let told = match end {
        End::Result(text) => {
            let summary = Some(attempt.fitted(&peer.scrub(&text)));
            client.call(&Submit { id: id.clone(), fence, commit: None, summary, evidence: None }).await
        }
        End::Question(text) => {
            client
                .call(&AskDelegator {
                    id: id.clone(),
                    fence,
                    question: shorten(&peer.scrub(&text), limits::MAX_SHORT_TEXT_CHARS),
                })
                .await
        }
        End::Failure { why, .. } => client.call(&give_up(&why)).await,
        End::Lost => return,
    };
    if let Some(refusal) = told.err().filter(|refusal| !refusal.code.is_transient()) {
        _ = client.call(&give_up(&format!("answered, and the bus refused that: {refusal}"))).await;
    }
}

impl Attempt {
    fn limit(&self) -> Duration {
        Duration::from_millis(self.worker.peer.remote.timeout_ms)
    }

    fn fitted(&self, result: &str) -> String {
        if json_encoded_len(result) <= limits::MAX_TASK_TEXT_BYTES {
            return result.to_owned();
        }
        let theirs = self.errand.as_ref().and_then(|errand| errand.remote_task_id.as_ref());
        let rest = theirs.map(|id| format!(" Its author's task {id} has all of it.")).unwrap_or_default();
        format!(
            "{}\n[Cut from {} bytes.{rest}]",
            truncate_to_json_bytes(result, limits::MAX_TASK_TEXT_BYTES - 2 * limits::KIB),
            result.len()
        )
    }

    fn has_ended_as(&self, errand: &OutboundTask, outcomes: &[AttemptOutcome]) -> bool {
        self.task.history.iter().any(|attempt| attempt.fence >= errand.fence && outcomes.contains(&attempt.outcome))
    }

    async fn track(&mut self, errand: OutboundTask) -> Result<(), Refusal> {
        let to = Some(OutboundTask { fence: self.fence, ..errand });
        let track = UpdateOutboundTask { task_id: self.task.id.clone(), from: self.errand.clone(), to };
        self.errand = self.worker.own.call(&track).await?.task;
        Ok(())
    }

    async fn pursue(&mut self) -> Result<std::convert::Infallible, End> {
        let (remote, show) = (self.worker.peer.remote.name.clone(), ShowOutboundTask { task_id: self.task.id.clone() });
        // Another remote that had the task is first told to stop.
        self.errand = loop {
            match self.worker.own.call(&show).await?.task {
                Some(other) if other.remote != remote => sleep(JOB_RETRY_DELAY).await,
                own => break own,
            }
        };
        let (task, items) = match self.errand.clone() {
            Some(errand) if !self.has_ended_as(&errand, &[AttemptOutcome::Rejected, AttemptOutcome::Failed]) => {
                self.resume(errand).await?
            }
            spent => {
                let (sending, remote_task_id, asked, is_answered, sent_at) = Default::default();
                let context_id = spent.and_then(|errand| errand.context_id);
                let errand = OutboundTask {
                    remote,
                    fence: self.fence,
                    sending,
                    remote_task_id,
                    context_id,
                    asked,
                    is_answered,
                    sent_at,
                };
                self.send(wording::brief(&self.task), errand).await?
            }
        };
        self.is_sending.store(false, Relaxed);
        let sent_at = self.errand.as_ref().expect("it was sent").sent_at;
        let (limit, spent) = (self.limit(), (Utc::now() - sent_at).to_std().unwrap_or_default());
        self.observe(&task).await?;
        in_time(timeout(limit.saturating_sub(spent), self.follow(task, items)).await, limit)?
    }

    async fn send(&mut self, text: String, errand: OutboundTask) -> Result<Following, End> {
        let (task_id, context_id) = (errand.remote_task_id.clone(), errand.context_id.clone());
        let mut message = Message { task_id, context_id, ..wording::message(text, &self.task) };
        errand.sending.iter().for_each(|id| message.message_id.clone_from(id));
        let errand = OutboundTask { sending: Some(message.message_id.clone()), sent_at: Utc::now(), ..errand };
        self.track(errand.clone()).await?;
        self.is_sending.store(true, Relaxed);
        let first = async {
            let mut items = self.worker.peer.send(&message).await?;
            let first = items
                .next()
                .await
                .unwrap_or(Err(OutgoingError::NoResponse("its stream ended with nothing".to_owned())))?;
            Ok::<_, OutgoingError>((first, items))
        };
        let (first, items) = match in_time(timeout(self.limit(), first).await, self.limit())? {
            Err(OutgoingError::NoResponse(why)) if errand.remote_task_id.is_none() => {
                return self.recover(errand, &why).await;
            }
            sent => sent?,
        };
        let task = wording::advanced(None, first).map_err(|message| End::Result(wording::said(Some(&message))))?;
        self.adopt(errand, &task).await.map(|()| (task, Some(items)))
    }

    /// Records that the message has arrived, as this task.
    async fn adopt(&mut self, errand: OutboundTask, task: &a2a::Task) -> Result<(), End> {
        if task.id.is_empty() || task.id.len().max(task.context_id.len()) > MAX_ID_CHARS {
            return Err(
                OutgoingError::InvalidResponse(format!("its task's id is not 1 to {MAX_ID_CHARS} bytes")).into()
            );
        }
        let (remote_task_id, context_id) =
            (Some(task.id.clone()), Some(task.context_id.clone()).filter(|id| !id.is_empty()));
        let tracked =
            self.track(OutboundTask { sending: None, remote_task_id, context_id, is_answered: true, ..errand }).await;
        // Ours was canceled before theirs was known, so nobody else can cancel it.
        if tracked.as_ref().is_err_and(|refusal| refusal.details.get("has_ended") == Some(&json!(true))) {
            self.worker.peer.cancel(&task.id).await;
        }
        Ok(tracked?)
    }

    /// The first message went, and its answer was lost.
    async fn recover(&mut self, errand: OutboundTask, cause: &str) -> Result<Following, End> {
        let peer = &self.worker.peer;
        let Some(id) = peer.find(errand.sending.as_deref().unwrap_or_default()).await else {
            let why = format!("{cause}. It may have the task, so that is sent again only if you retry it");
            return Err(OutgoingError::NoResponse(why).into());
        };
        let task = self.read(&id).await?;
        self.adopt(errand, &task).await.map(|()| (task, None))
    }

    async fn resume(&mut self, errand: OutboundTask) -> Result<Following, End> {
        let Some(id) = &errand.remote_task_id else {
            return self.recover(errand, "the adapter stopped just after sending").await;
        };
        let task = self.read(id).await?;
        let has_arrived =
            task.history.iter().flatten().any(|message| Some(&message.message_id) == errand.sending.as_ref());
        let is_asking = !errand.is_answered && !has_arrived && errand.asked == Some(digest(&task));
        let is_replied = errand.sending.is_some() || self.has_ended_as(&errand, &[AttemptOutcome::Blocked]);
        match self.task.inquiries.last().and_then(|inquiry| inquiry.answer.clone()) {
            Some(answer) if is_asking && is_replied => self.send(answer, errand).await,
            _ if errand.sending.is_some() => self.adopt(errand, &task).await.map(|()| (task, None)),
            _ => Ok((task, None)),
        }
    }

    async fn read(&self, id: &str) -> Result<a2a::Task, OutgoingError> {
        for _ in 1..FAILURES {
            match self.worker.peer.get(id).await {
                Err(_) => sleep(10 * FIRST_POLL).await,
                task => return task,
            }
        }
        self.worker.peer.get(id).await
    }

    async fn follow(&mut self, mut task: a2a::Task, mut items: Option<Items>) -> Result<std::convert::Infallible, End> {
        let (id, mut pause) = (task.id.clone(), FIRST_POLL);
        loop {
            while let Some(stream) = &mut items
                && let Ok(Some(Ok(item))) = timeout(QUIET, stream.next()).await
            {
                task = wording::advanced(Some(task), item).expect("there is a task");
                self.observe(&task).await?;
            }
            sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 2);
            task = self.read(&id).await?;
            self.observe(&task).await?;
            let peer = &self.worker.peer;
            items = if peer.remote.streams { peer.subscribe(&id).await.ok() } else { None };
        }
    }

    /// Passes on where the remote's task stands, and ends the attempt if it has stopped.
    async fn observe(&mut self, task: &a2a::Task) -> Result<(), End> {
        let (errand, state) = (self.errand.clone().expect("it was sent"), wording::state(task));
        let is_asking = matches!(task.status.state, TaskState::InputRequired | TaskState::AuthRequired);
        if is_asking && errand.is_answered && errand.asked == Some(digest(task)) {
            return Ok(()); // It has yet to take in our answer.
        }
        let (run, said) = (&self.worker.run, wording::said(task.status.message.as_ref()));
        if state != self.state {
            let (id, context, from) = (&errand.remote_task_id, &task.context_id, &self.state);
            let change = json!({ "dimension": "task", "taskId": id, "contextId": context, "from": from, "to": state });
            _ = run.client.call(&run.next_event(EventType::StateChange, change)).await;
            self.state.clone_from(&state);
        }
        let in_words = if said.is_empty() { state.clone() } else { format!("{state}: {said}") };
        match task.status.state {
            TaskState::Completed => Err(End::Result(wording::result(task))),
            TaskState::Failed | TaskState::Rejected | TaskState::Canceled => {
                Err(End::Failure { why: format!("says that it is {in_words}"), is_down: false })
            }
            _ if is_asking => {
                self.track(OutboundTask { asked: Some(digest(task)), is_answered: false, ..errand }).await?;
                Err(End::Question(if task.status.state == TaskState::InputRequired && !said.is_empty() {
                    said
                } else {
                    in_words
                }))
            }
            _ if said.is_empty()
                || said == self.note.0
                || self.note.1.is_some_and(|at| at.elapsed() < BETWEEN_NOTES) =>
            {
                Ok(())
            }
            _ => {
                let note = shorten(&self.worker.peer.scrub(&said), limits::MAX_SHORT_TEXT_CHARS);
                _ = run.client.call(&Progress { id: self.task.id.clone(), note }).await;
                self.note = (said, Some(Instant::now()));
                Ok(())
            }
        }
    }
}
