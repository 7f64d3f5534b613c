//! The state and the rules of the `ofp` service.
//!
//! Each event that a participant sends joins its conversation's queue. [`processor`] takes it from there, asks
//! [`routing`] what to do with it, and records it as a *line* of the conversation's transcript.
//!
//! Invariants:
//!
//! - A conversation's events are handled in one order.
//! - A private utterance reaches only its addressee.
//! - Nobody speaks under another's name.
//! - An external agent's reply to a line counts only once.
//! - Every conversation ends.

mod apply;
mod archive_keys;
mod conversation;
mod external_agents;
mod identity;
mod job_verbs;
mod lookup;
mod moderation;
mod post;
mod processor;
mod queries;
mod render;
mod routing;
mod send;
mod start;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::BTreeMap;

use crewbus_protocol::{
    Name, Refusal, ServiceName, Timestamp,
    ofp::{ConversationId, Event, ExternalAgent, Request, Start},
    service_message::ServiceMessage,
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Service};
use serde::{Deserialize, Serialize};

use self::{conversation::Conversation, timers::Timer};

/// The key on which the jobs wait for pending deliveries. Every event wakes it.
///
/// A participant waits on its conversation's id. That has no tab in it, so the two cannot collide.
const PENDING_DELIVERIES_KEY: &str = "\tdue";

/// The saved state of the `ofp` service.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FloorManager {
    /// Counts the recorded events, so that the jobs can wait for the next one.
    version: u64,
    #[serde(rename = "outsiders")]
    external_agents: BTreeMap<Name, ExternalAgent>,
    /// A conversation stays here until it has closed and its external agents have been told. Then it is archived.
    #[serde(rename = "rooms")]
    conversations: BTreeMap<ConversationId, Conversation>,
    /// The `start` requests that wait for `delegation` to describe a task, by request key. Each is with its caller.
    #[serde(rename = "pending")]
    pending_starts: BTreeMap<String, (Name, Start)>,
}

impl Service for FloorManager {
    const NAME: ServiceName = ServiceName::Ofp;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if is_only_for_jobs(request) {
            cx.require_own_service()?;
        }
        match request {
            Request::ExternalAgent(agent) => self.add_external_agent(agent, cx),
            Request::Remove(request) => self.remove_external_agent(&request.name, cx),
            Request::ListExternalAgents(_) => external_agents::external_agents_reply().into(),

            Request::Start(request) => self.start(request, cx),
            Request::SendEvent(request) => self.send_event(request, cx),
            Request::Post(request) => self.post(&request.envelope, cx),
            Request::DecideDelegated(request) => self.decide_delegated(request, cx),
            Request::Close(request) => self.close(&request.id, cx),
            Request::Show(request) => self.show(request, cx),
            Request::List(request) => self.list(request.cursor.as_deref(), cx),

            Request::ListPendingDeliveries(request) => self.list_pending_deliveries(request.version, cx),
            Request::ShowDelivery(request) => self.show_delivery(request, cx),
            Request::ReportDelivery(request) => self.report_delivery(request, cx),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: &mut Context<Self>) {
        match cause {
            Cause::Timer(timer) => self.on_timer(&timer, cx),
            Cause::Message(ServiceMessage::ForwardedReply { request_key, reply }) => {
                self.on_delegation_reply(request_key, &reply, cx);
            }
            Cause::AgentUpdate(update) => self.on_agent_update(&update, cx),
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.version += 1;
        effects.wake_waiters(PENDING_DELIVERIES_KEY);
        self.apply_event(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        self.conversations.values().flat_map(|conversation| timers::running_timers(&conversation.floor)).collect()
    }

    fn trace_of(&self, event: &Event) -> Option<&String> {
        let (Event::FloorEventsQueued { id, .. } | Event::FloorLineAdded { id, .. }) = event else { return None };
        self.conversations.get(id)?.trace()
    }
}

fn is_only_for_jobs(request: &Request) -> bool {
    matches!(request, Request::ListPendingDeliveries(_) | Request::ShowDelivery(_) | Request::ReportDelivery(_))
}

impl FloorManager {
    /// An id for what a request creates. It is derived from the time and the state's version, so it is the same each
    /// time that one decision asks for it.
    fn new_id(&self, cx: &Context<Self>) -> String {
        cx.new_id(&self.version.to_string()).to_string()
    }
}
