//! Admits the runner's calls to models, charges them, and keeps their conversations.
//!
//! Invariants: a call is checked against its agent's standing and budget before it is made, and a repeat of its request
//! does not make it again. A conversation is its agent's alone.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Label, Name, Refusal, Role, ServiceName, Timestamp,
    conversation::{Begin, Call, End, Event, MAX_HISTORY_MESSAGES, Message, Messages, ModelCallReply, Request},
    service_message::ServiceMessage,
    usage::Channel,
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, RateLimiter, Reply, Service};
use serde::{Deserialize, Serialize};

/// Beyond a call's own time-out.
const GRACE: TimeDelta = TimeDelta::seconds(10);
/// As for any request's id.
const REMEMBERED: TimeDelta = TimeDelta::minutes(10);
const HEALTHY: &str = "healthy";

type Cx<'a, 'b> = &'a mut Context<'b, Conversations>;
type Decided = Result<Outcome<Conversations>, Refusal>;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversations {
    open: BTreeMap<String, Call>,
    /// Those whose last call met a limit. Only they are told to be healthy again.
    ailing: BTreeSet<Name>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    agent: Name,
    messages: u64,
}

fn message_key(session: &Label, number: u64) -> String {
    format!("message {session}\t{number:012}")
}

fn session(id: &Label, cx: &Cx) -> Result<Option<Session>, Refusal> {
    cx.archive.get(&format!("session {id}"))
}

fn not_yours(id: &Label) -> Refusal {
    Code::Forbidden.because(format!("the conversation {id} is another agent's; choose another id"))
}

fn history(id: &Label, cx: &Cx) -> Decided {
    let found = session(id, cx)?.ok_or_else(|| Code::NotFound.because(format!("there is no conversation {id}")))?;
    if found.agent != *cx.caller_name() && !cx.caller_has_role(Role::Chief) {
        return Err(not_yours(id));
    }
    let numbers = found.messages.saturating_sub(MAX_HISTORY_MESSAGES)..found.messages;
    let messages = numbers.filter_map(|number| cx.archive.get(&message_key(id, number)).transpose());
    Reply::success(&Messages { session_id: id.clone(), messages: messages.collect::<Result<_, _>>()? }).into()
}

impl Conversations {
    fn find(&self, call_id: &str, cx: &Cx) -> Result<Option<Call>, Refusal> {
        if cx.caller.acted_by != Some(ServiceName::Runner.sender_name()) {
            return Err(Code::Forbidden.because("only the runner sends this; use `cmd.runner.ask`"));
        }
        self.open.get(call_id).map_or_else(|| cx.archive.get(&format!("call {call_id}")), |call| Ok(Some(call.clone())))
    }

    fn begin(&self, Begin { call_id, session_id, timeout_ms }: &Begin, cx: Cx) -> Decided {
        if let Some(call) =
            self.find(call_id, &cx)?.filter(|call| call.ended_at.is_none_or(|at| cx.now.wall - at < REMEMBERED))
        {
            let answer = call.answer.map(|number| cx.archive.get::<Message>(&message_key(&call.session_id, number)));
            return Reply::success(&ModelCallReply {
                content: answer.transpose()?.flatten().map(|answer| answer.content),
                call,
                is_repeat: true,
            })
            .into();
        }
        let (me, now) = (cx.caller_name().clone(), cx.now);
        cx.require_may_start()?;
        cx.memory.iter().try_for_each(|allowances| allowances.check(&me, "bytes of ledger", now.monotonic))?;
        let is_anothers = |call: &Call| call.session_id == *session_id && call.agent_id != me;
        if session(session_id, &cx)?.is_some_and(|found| found.agent != me) || self.open.values().any(is_anothers) {
            return Err(not_yours(session_id));
        }
        let ends_by = now.wall + TimeDelta::milliseconds(*timeout_ms as i64) + GRACE;
        let (ended_at, error, sample, answer) = Default::default();
        let call = Call {
            call_id: call_id.clone(),
            agent_id: me.clone(),
            session_id: session_id.clone(),
            ends_by,
            ended_at,
            error,
            sample,
            answer,
        };
        cx.record_private(&me, Vec::new(), Event::ModelCallBegan { call: Box::new(call.clone()) });
        Reply::success(&ModelCallReply { call, is_repeat: false, content: None }).into()
    }

    fn close(&self, mut call: Call, End { messages, error, sample, health, .. }: End, cx: Cx) -> Result<Call, Refusal> {
        let (agent, first) = (call.agent_id.clone(), session(&call.session_id, &cx)?.map_or(0, |found| found.messages));
        (call.ended_at, call.error, call.sample) = (Some(cx.now.wall), error, sample);
        call.answer = messages.len().checked_sub(1).map(|last| first + last as u64);
        if let Some(sample) = call.sample.clone() {
            cx.send_message(
                ServiceName::Usage,
                ServiceMessage::UsageReported { agent: agent.clone(), channel: Channel::Bus, samples: vec![sample] },
            );
        }
        let health = health.filter(|state| state != HEALTHY || self.ailing.contains(&agent));
        health.iter().for_each(|state| {
            cx.send_message(
                ServiceName::Status,
                ServiceMessage::HealthObserved { name: agent.clone(), state: state.clone() },
            )
        });
        if !cx.crew.has_role(&agent, Role::Chief) {
            let (bytes, rate) = (
                1_000 + messages.iter().map(|message| message.content.len()).sum::<usize>(),
                cx.quotas.ledger_bytes_per_second,
            );
            cx.memory.get_or_insert_with(|| RateLimiter::new(rate, Duration::from_secs(3_600))).spend(
                &agent,
                bytes as u64,
                cx.now.monotonic,
            );
        }
        cx.record_private(
            &agent,
            vec![agent.clone()],
            Event::ModelCalled { call: Box::new(call.clone()), first, messages, health },
        );
        Ok(call)
    }

    fn end(&self, end: &End, cx: Cx) -> Decided {
        let call = self.find(&end.call_id, &cx)?.ok_or_else(|| Code::NotFound.because("that call was never begun"))?;
        // An answer that comes after its call was given up has still been paid for.
        let call =
            if call.answer.is_none() && call.sample.is_none() { self.close(call, end.clone(), cx)? } else { call };
        Reply::success(&ModelCallReply { call, is_repeat: false, content: None }).into()
    }
}

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Conversations>()
}

impl Service for Conversations {
    const NAME: ServiceName = ServiceName::Conversation;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    /// When the call with this id is given up as lost.
    type Timer = String;
    /// Each agent's quota of the ledger. The runtime's own sees only the runner.
    type LeaderMemory = Option<RateLimiter>;

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::History(wanted) => history(&wanted.session_id, &cx),
            Request::Begin(begin) => self.begin(begin, cx),
            Request::End(end) => self.end(end, cx),
        }
    }

    fn react(&self, cause: Cause<String>, cx: Cx) {
        if let Cause::Timer(call_id) = cause {
            let lost = Code::ProviderFailed.because("its runner was lost; ask again").with_detail("error_code", "lost");
            let call = self.open[&call_id].clone();
            _ = self.close(
                call,
                End { call_id, messages: Vec::new(), error: Some(lost), sample: None, health: None },
                cx,
            );
        }
    }

    fn apply(&mut self, event: &Event, _: Timestamp, effects: &mut Effects<String>) {
        match event {
            Event::ModelCallBegan { call } => {
                self.open.insert(call.call_id.clone(), (**call).clone());
                effects.start_timer(call.call_id.clone(), Deadline::At(call.ends_by));
            }
            Event::ModelCalled { call, first, messages, health } => {
                let (agent, id) = (call.agent_id.clone(), &call.session_id);
                self.open.remove(&call.call_id);
                effects.cancel_timer(call.call_id.clone());
                effects.archive(format!("call {}", call.call_id), call);
                (*first..)
                    .zip(messages)
                    .for_each(|(number, message)| effects.archive(message_key(id, number), message));
                match health.as_deref() {
                    Some(HEALTHY) => _ = self.ailing.remove(&agent),
                    Some(_) => _ = self.ailing.insert(agent.clone()),
                    None => {}
                }
                effects.archive(format!("session {id}"), &Session { agent, messages: first + messages.len() as u64 });
            }
        }
    }

    fn timers_at_takeover(&self) -> Vec<(String, Deadline)> {
        self.open.iter().map(|(id, call)| (id.clone(), Deadline::At(call.ends_by))).collect()
    }
}
