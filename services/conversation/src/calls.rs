//! Approves a call to a model, and records how it ended. Only the `runner` service sends these requests.

use std::time::Duration;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Label, Name, Refusal, Role, ServiceName,
    conversation::{Begin, Call, End, Event, Message, ModelCallReply},
    service_message::ServiceMessage,
    usage::Channel,
};
use crewbus_replica::{Context, Outcome, RateLimiter, Reply};

use crate::{
    history::{belongs_to_another_agent, find_message, find_session},
    state::{Conversations, HEALTHY, call_key},
};

/// How long after its own timeout a call is recorded as lost.
const TIMEOUT_MARGIN: TimeDelta = TimeDelta::seconds(10);
/// A call's id is recognised as a repeat for this long after the call ended, as is the id of any request.
const REPEAT_WINDOW: TimeDelta = TimeDelta::minutes(10);
/// An agent may run this far ahead of its quota of ledger bytes.
const LEDGER_QUOTA_BURST: Duration = Duration::from_secs(3_600);
/// An estimate of the ledger space that a call takes, apart from its messages.
const LEDGER_BYTES_PER_CALL: usize = 1_000;

impl Conversations {
    pub(crate) fn begin_call(&self, request: &Begin, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        require_runner(cx)?;
        if let Some(earlier) = self.find_call(&request.call_id, cx)?
            && earlier.ended_at.is_none_or(|ended_at| cx.now.wall - ended_at < REPEAT_WINDOW)
        {
            return reply_to_repeat(earlier, cx);
        }

        let agent = cx.caller_name().clone();
        cx.require_may_start()?;
        if let Some(limiter) = &cx.memory {
            limiter.check(&agent, "bytes of ledger", cx.now.monotonic)?;
        }
        self.require_own_or_new_session(&request.session_id, cx)?;

        let call = Call {
            call_id: request.call_id.clone(),
            agent_id: agent.clone(),
            session_id: request.session_id.clone(),
            ends_by: cx.now.wall + TimeDelta::milliseconds(request.timeout_ms as i64) + TIMEOUT_MARGIN,
            ended_at: None,
            error: None,
            sample: None,
            other_samples: Vec::new(),
            answer: None,
        };
        cx.record_private(&agent, Vec::new(), Event::ModelCallBegan { call: Box::new(call.clone()) });
        Reply::success(&ModelCallReply { call, is_repeat: false, content: None }).into()
    }

    pub(crate) fn end_call(&self, request: &End, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        require_runner(cx)?;
        let Some(mut call) = self.find_call(&request.call_id, cx)? else {
            return Err(Code::NotFound.because("that call was never begun"));
        };

        // This includes a call that was recorded as lost. An answer that comes late has still been paid for.
        if call.answer.is_none() && call.sample.is_none() {
            call = self.record_ended(call, request.clone(), cx)?;
        }
        Reply::success(&ModelCallReply { call, is_repeat: false, content: None }).into()
    }

    /// Ends an open call whose time has run out.
    pub(crate) fn record_lost_call(&self, call_id: String, cx: &mut Context<Self>) {
        let call = self.open_calls[&call_id].clone();
        let error = Code::ProviderFailed.because("its runner was lost; ask again").with_detail("error_code", "lost");
        let end = End {
            call_id,
            messages: Vec::new(),
            error: Some(error),
            sample: None,
            other_samples: Vec::new(),
            health: None,
        };
        if let Err(refusal) = self.record_ended(call, end, cx) {
            tracing::warn!("a call to a model could not be recorded as lost: {refusal}");
        }
    }

    /// Charges for the call, reports its agent's health, and records its messages. Returns the call with its result.
    fn record_ended(&self, mut call: Call, end: End, cx: &mut Context<Self>) -> Result<Call, Refusal> {
        let End { messages, error, sample, other_samples, health, .. } = end;
        let agent = call.agent_id.clone();
        let first_number = find_session(&call.session_id, &cx.archive)?.map_or(0, |session| session.message_count);

        call.ended_at = Some(cx.now.wall);
        call.error = error;
        call.sample = sample;
        call.other_samples = other_samples;
        // The model's answer is the last message.
        call.answer = messages.len().checked_sub(1).map(|last_index| first_number + last_index as u64);

        let samples = call.samples();
        if !samples.is_empty() {
            let usage = ServiceMessage::UsageReported { agent: agent.clone(), channel: Channel::Bus, samples };
            cx.send_message(ServiceName::Usage, usage);
        }

        // `healthy` is reported only to end a state that this service has reported.
        let health = health.filter(|state| state != HEALTHY || self.unhealthy_agents.contains(&agent));
        if let Some(state) = &health {
            let observed = ServiceMessage::HealthObserved { name: agent.clone(), state: state.clone() };
            cx.send_message(ServiceName::Status, observed);
        }

        spend_ledger_quota(&agent, &messages, cx);
        let event = Event::ModelCalled { call: Box::new(call.clone()), first: first_number, messages, health };
        cx.record_private(&agent, vec![agent.clone()], event);
        Ok(call)
    }

    /// The call with this id, whether or not it has ended.
    fn find_call(&self, call_id: &str, cx: &Context<Self>) -> Result<Option<Call>, Refusal> {
        match self.open_calls.get(call_id) {
            Some(call) => Ok(Some(call.clone())),
            None => cx.archive.get(&call_key(call_id)),
        }
    }

    /// Refuses a conversation that another agent has, or is starting with a call that is still open.
    fn require_own_or_new_session(&self, session_id: &Label, cx: &Context<Self>) -> Result<(), Refusal> {
        let caller = cx.caller_name();
        let session = find_session(session_id, &cx.archive)?;
        let is_other_agents_call = |call: &Call| call.session_id == *session_id && call.agent_id != *caller;
        if session.is_some_and(|session| session.agent != *caller) || self.open_calls.values().any(is_other_agents_call)
        {
            return Err(belongs_to_another_agent(session_id));
        }
        Ok(())
    }
}

fn require_runner(cx: &Context<Conversations>) -> Result<(), Refusal> {
    if *cx.caller.credential() == ServiceName::Runner.sender_name() {
        return Ok(());
    }
    Err(Code::Forbidden.because("only the runner sends this; use `cmd.runner.ask`"))
}

/// Replies with a call that an earlier request has begun, and with the model's answer if it has one.
fn reply_to_repeat(call: Call, cx: &Context<Conversations>) -> Result<Outcome<Conversations>, Refusal> {
    let answer = match call.answer {
        Some(number) => find_message(&call.session_id, number, &cx.archive)?,
        None => None,
    };
    let content = answer.map(|message| message.content);
    Reply::success(&ModelCallReply { call, is_repeat: true, content }).into()
}

/// Counts a call against its agent's quota of ledger bytes. The Chief has no quota.
fn spend_ledger_quota(agent: &Name, messages: &[Message], cx: &mut Context<Conversations>) {
    if cx.crew.has_role(agent, Role::Chief) {
        return;
    }
    let message_bytes: usize = messages.iter().map(|message| message.content.len()).sum();
    let new_limiter = || RateLimiter::new(cx.quotas.ledger_bytes_per_second, LEDGER_QUOTA_BURST);
    let limiter = cx.memory.get_or_insert_with(new_limiter);
    limiter.spend(agent, (LEDGER_BYTES_PER_CALL + message_bytes) as u64, cx.now.monotonic);
}
