//! Gets a task, or the answer to a question, to the remote agent without sending it twice.
//!
//! A message is recorded before it is sent, and the remote task's id as soon as it is known. So after a crash, the next
//! attempt follows that remote task instead of sending again. A task that may have arrived is never repeated, unless the
//! Chief retries it.

use std::sync::atomic::Ordering;

use a2a::{Message, StreamResponse};
use chrono::Utc;
use crewbus_http::{JOB_RETRY_DELAY, outgoing::OutgoingError};
use crewbus_protocol::{
    Refusal,
    a2a::{MAX_ID_CHARS, OutboundTask, ShowOutboundTask},
    task::AttemptOutcome,
};
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    Attempt, AttemptEnd,
    remote_task::{self, StartedTask},
};
use crate::jobs::outbound::{convert, remote_client::UpdateStream};

/// The answer to a message.
struct SendResponse {
    first_item: StreamResponse,
    later_items: UpdateStream,
}

impl Attempt {
    /// Resumes the remote task that an earlier attempt began, if that is still of use. Otherwise it begins a new one.
    pub(super) async fn start_remote_task(&mut self) -> Result<StartedTask, AttemptEnd> {
        self.outbound = self.load_outbound().await?;

        let mut context_id = None;
        if let Some(earlier) = self.outbound.clone() {
            if !self.has_outcome_since(&earlier, &[AttemptOutcome::Rejected, AttemptOutcome::Failed]) {
                return self.resume(earlier).await;
            }
            // The new remote task is in the same A2A context as the one that was rejected or has failed.
            context_id = earlier.context_id;
        }

        let outbound = OutboundTask {
            remote: self.worker.remote.agent.name.clone(),
            fence: self.fence,
            sending: None,
            remote_task_id: None,
            context_id,
            asked: None,
            is_answered: false,
            sent_at: Utc::now(),
        };
        self.send(convert::brief(&self.task), outbound).await
    }

    /// Reads the outbound task, if there is one. If it is another remote agent's, this waits until that agent has been
    /// told to stop.
    async fn load_outbound(&self) -> Result<Option<OutboundTask>, Refusal> {
        let request = ShowOutboundTask { task_id: self.task.id.clone() };
        loop {
            let outbound = self.worker.service_client.call(&request).await?.task;
            if outbound.as_ref().is_none_or(|outbound| outbound.remote == self.worker.remote.agent.name) {
                return Ok(outbound);
            }
            sleep(JOB_RETRY_DELAY).await;
        }
    }

    /// Whether the attempt that last worked on `outbound`, or a later one, has ended in one of these ways.
    fn has_outcome_since(&self, outbound: &OutboundTask, outcomes: &[AttemptOutcome]) -> bool {
        self.task.history.iter().any(|attempt| attempt.fence >= outbound.fence && outcomes.contains(&attempt.outcome))
    }

    /// Carries on from where an earlier attempt left the outbound task.
    async fn resume(&mut self, outbound: OutboundTask) -> Result<StartedTask, AttemptEnd> {
        let Some(remote_task_id) = &outbound.remote_task_id else {
            return self.find_lost_task(outbound, "the adapter stopped just after sending").await;
        };
        let task = self.read_remote_task(remote_task_id).await?;

        if let Some(answer) = self.answer_to_send(&outbound, &task) {
            return self.send(answer, outbound).await;
        }
        if outbound.sending.is_some() {
            self.record_arrival(outbound, &task).await?;
        }
        Ok(StartedTask { task, updates: None })
    }

    /// The delegator's answer, if the remote agent is still asking the question that it answers.
    fn answer_to_send(&self, outbound: &OutboundTask, task: &a2a::Task) -> Option<String> {
        let has_answer_arrived =
            convert::history(task).iter().any(|message| Some(&message.message_id) == outbound.sending.as_ref());
        let is_same_question = outbound.asked == Some(remote_task::status_digest(task));
        let is_still_asking = !outbound.is_answered && !has_answer_arrived && is_same_question;

        // If the question never reached the delegator, the task's last answer is to some earlier question.
        let has_reached_delegator =
            outbound.sending.is_some() || self.has_outcome_since(outbound, &[AttemptOutcome::Blocked]);

        if is_still_asking && has_reached_delegator { self.task.inquiries.last()?.answer.clone() } else { None }
    }

    /// Sends the brief of a new remote task, or the answer to an existing one's question.
    async fn send(&mut self, text: String, mut outbound: OutboundTask) -> Result<StartedTask, AttemptEnd> {
        let mut message = convert::message_for_remote(text, &self.task);
        message.task_id.clone_from(&outbound.remote_task_id);
        message.context_id.clone_from(&outbound.context_id);
        // A message that is sent again keeps its id.
        if let Some(message_id) = &outbound.sending {
            message.message_id.clone_from(message_id);
        }

        outbound.sending = Some(message.message_id.clone());
        outbound.sent_at = Utc::now();
        self.save_outbound(outbound.clone()).await?;
        self.is_sending.store(true, Ordering::Relaxed);

        let limit = self.time_limit();
        let Ok(result) = timeout(limit, self.send_and_read_first_item(&message)).await else {
            return Err(AttemptEnd::timed_out(limit));
        };
        let response = match result {
            Ok(response) => response,
            Err(OutgoingError::NoResponse(cause)) if outbound.remote_task_id.is_none() => {
                return self.find_lost_task(outbound, &cause).await;
            }
            Err(error) => return Err(error.into()),
        };

        let task = remote_task::from_first_item(response.first_item)?;
        self.record_arrival(outbound, &task).await?;
        Ok(StartedTask { task, updates: Some(response.later_items) })
    }

    async fn send_and_read_first_item(&self, message: &Message) -> Result<SendResponse, OutgoingError> {
        let mut items = self.worker.remote.send_message(message).await?;
        match items.next().await {
            Some(first_item) => Ok(SendResponse { first_item: first_item?, later_items: items }),
            None => Err(OutgoingError::NoResponse("its stream ended with nothing".to_owned())),
        }
    }

    /// Looks for the remote task that the first message began, after the answer to that message was lost.
    async fn find_lost_task(&mut self, outbound: OutboundTask, cause: &str) -> Result<StartedTask, AttemptEnd> {
        let message_id = outbound.sending.as_deref().unwrap_or_default();
        let Some(remote_task_id) = self.worker.remote.find_task_by_message(message_id).await else {
            let reason = format!("{cause}. It may have received the task, which is sent again only if you retry it");
            return Err(OutgoingError::NoResponse(reason).into());
        };

        let task = self.read_remote_task(&remote_task_id).await?;
        self.record_arrival(outbound, &task).await?;
        Ok(StartedTask { task, updates: None })
    }

    /// Records that the message has arrived, and belongs to this remote task.
    async fn record_arrival(&mut self, outbound: OutboundTask, task: &a2a::Task) -> Result<(), AttemptEnd> {
        if task.id.is_empty() || task.id.len() > MAX_ID_CHARS || task.context_id.len() > MAX_ID_CHARS {
            let problem = format!("its task's id is not 1 to {MAX_ID_CHARS} bytes");
            return Err(OutgoingError::InvalidResponse(problem).into());
        }

        let arrived = OutboundTask {
            sending: None,
            remote_task_id: Some(task.id.clone()),
            context_id: Some(task.context_id.clone()).filter(|id| !id.is_empty()),
            is_answered: true,
            ..outbound
        };
        if let Err(refusal) = self.save_outbound(arrived).await {
            // The crew's task was canceled before the remote task's id was known, so nobody else can cancel that.
            if refusal.details.get("has_ended") == Some(&json!(true)) {
                self.worker.remote.cancel_task(&task.id).await;
            }
            return Err(refusal.into());
        }
        Ok(())
    }
}
