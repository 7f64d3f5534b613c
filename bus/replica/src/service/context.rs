//! What a service's rules can ask of their [`Context`], and do with it.

use std::time::Duration;

use crewbus_protocol::{
    Code, Name, Refusal, Role, RunId, ServiceName, Timestamp, Verb,
    definition::Permission,
    escalation::{Choice, EscalationToChiefAgentic, EscalationType, Situation},
    limits::Quotas,
    mail::{EngSystemMessage, MessageType, Payload},
    service_message::{AgentChange, AgentUpdate, Caller, ServiceMessage},
    subject::OutboundSubject,
    verb::VerbSpec,
};
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use super::{
    Context, Service,
    decision::{Decision, Resolution, acting_name},
    effects::Effects,
    reply::{Outcome, Reply},
};
use crate::{
    json::to_json,
    record::{Entry, RecordedEvent},
};

/// Questions about the caller.
impl<S: Service> Context<'_, S> {
    pub fn caller_name(&self) -> &Name {
        &self.caller.name
    }

    pub fn caller_has_role(&self, role: Role) -> bool {
        self.crew.has_role(self.caller_name(), role)
    }

    /// Refuses a caller that may not take on new work. Otherwise it returns the run that a new grant belongs to.
    pub fn require_may_start(&self) -> Result<Option<RunId>, Refusal> {
        self.crew.require_may_start(self.caller)
    }

    /// Refuses a caller that lacks a permission. In the message, `action` follows the words "may not".
    pub fn require_permission(&self, permission: Permission, action: &str) -> Result<(), Refusal> {
        self.crew.require_permission(self.caller_name(), permission, action)
    }

    /// Refuses a caller whose `count` of something has reached its quota. The Chief has no quotas.
    /// In the message, `unit` names what is counted and `remedy` says how to make room.
    pub fn require_within_quota(
        &self,
        count: usize,
        quota: impl Fn(&Quotas) -> usize,
        unit: &str,
        remedy: &str,
    ) -> Result<(), Refusal> {
        let limit = quota(self.quotas);
        if count < limit || self.caller_has_role(Role::Chief) {
            return Ok(());
        }
        let message = format!("{} has reached its quota of {limit} {unit}; {remedy}", self.caller_name());
        Err(Code::TooLarge.because(message).with_detail("limit", limit))
    }

    /// Refuses every caller but this service's own background tasks, which reach it on the public subjects.
    pub fn require_own_service(&self) -> Result<(), Refusal> {
        if *self.caller_name() == S::NAME.sender_name() {
            return Ok(());
        }
        Err(Code::Forbidden.because(format!("only the {} service itself sends this", S::NAME)))
    }

    /// The caller, marked as acted for by this adapter. The Chief's requests are passed on as they came.
    pub fn proxied_caller(&self) -> Caller {
        let mut caller = self.caller.clone();
        if !self.caller_has_role(Role::Chief) {
            caller.acted_by = Some(S::NAME.sender_name());
        }
        caller
    }
}

/// Events and timers.
impl<S: Service> Context<'_, S> {
    /// Records a public event under the caller's name.
    pub fn record(&mut self, event: S::Event) {
        self.record_event(self.caller_name().as_str().to_owned(), None, event);
    }

    /// Records a public event under the agent that it concerns.
    pub fn record_for(&mut self, agent_id: impl AsRef<str>, event: S::Event) {
        self.record_event(agent_id.as_ref().to_owned(), None, event);
    }

    /// Records an event that only `audience` and the Chief may see.
    pub fn record_private(&mut self, agent_id: &Name, audience: Vec<Name>, event: S::Event) {
        self.record_event(agent_id.as_str().to_owned(), Some(audience), event);
    }

    fn record_event(&mut self, agent_id: String, audience: Option<Vec<Name>>, event: S::Event) {
        let recorded = RecordedEvent {
            ts: self.now.wall,
            acted_by: acting_name(self.caller, &agent_id),
            agent_id,
            audience,
            trace: self.service.trace_of(&event).cloned(),
            event: self.decision.write_event(&event),
        };
        self.decision.entries.push(Entry::Event(recorded));
        self.events.push((event, self.now.wall));
    }

    /// The events that this decision has recorded so far. They have not been applied yet.
    pub fn recorded_events(&self) -> impl Iterator<Item = &S::Event> {
        self.events.iter().map(|(event, _)| event)
    }

    /// Timers and wake-ups that need no event. They take effect after those of the events.
    pub fn effects(&mut self) -> &mut Effects<S::Timer> {
        &mut self.effects
    }

    /// How long a countdown has left, if it is running.
    pub fn time_left(&self, timer: &S::Timer) -> Option<Duration> {
        self.timers.time_left(timer, self.now)
    }

    /// An id that is derived from the service, the time and `about`. It is not random, so that a simulation replays.
    pub fn new_id(&self, about: &str) -> Uuid {
        derive_id(S::NAME, self.now.wall, about)
    }
}

/// Messages to other services, to agents and to the Chief. Each goes out only once the decision is stored.
impl<S: Service> Context<'_, S> {
    /// Announces a change in an agent's state to the services that follow this one.
    pub fn announce(&mut self, name: &Name, change: AgentChange) {
        self.decision.entries.push(Entry::Announced(AgentUpdate { name: name.clone(), change }));
    }

    /// Sends a message to another service, which applies it exactly once and in order.
    pub fn send_message(&mut self, to: ServiceName, message: ServiceMessage) {
        self.decision.send_message(to, message);
    }

    /// If `update` begins a quarantine, reports to the `status` service that this service has enforced it. The report
    /// is stored in the same record as what was done about the quarantine.
    pub fn confirm_quarantine(&mut self, update: &AgentUpdate) {
        if let AgentChange::Quarantined(serial) = update.change {
            self.send_message(
                ServiceName::Status,
                ServiceMessage::QuarantineEnforced { name: update.name.clone(), serial, by: S::NAME },
            );
        }
    }

    /// Has another service carry out `request` for `caller`. The reply comes as a `ServiceMessage::ForwardedReply` with
    /// the current request's key.
    pub fn forward<V: Verb>(&mut self, caller: Caller, request: &V) {
        self.forward_with_key(self.request_key, caller, request);
    }

    /// Like [`Self::forward`], with the key of a request that is pending already.
    pub fn forward_with_key<V: Verb>(&mut self, request_key: &str, caller: Caller, request: &V) {
        forward_json(self.decision, request_key, caller, V::spec(), request_json(request));
    }

    /// Sends mail to an agent from this service. The mail's id is derived from `about`, which must therefore differ
    /// from that of any other mail to that agent at the same moment.
    pub fn send_mail(&mut self, to: &Name, about: &str, message_type: MessageType, payload: Payload) {
        let id = self.new_id(&format!("{to} {about}"));
        let mail = EngSystemMessage::new(id, self.now.wall, S::NAME.sender_name(), to.clone(), message_type, payload);
        self.send_message(ServiceName::Mail, ServiceMessage::DeliverMail(Box::new(mail)));
    }

    /// Sends an agent or the Chief a mail that needs no answer.
    pub fn send_notice(&mut self, to: &Name, summary: &str) {
        let payload = Payload::with_summary(summary.to_owned(), Value::Null);
        self.send_mail(to, summary, MessageType::StatusUpdate, payload);
    }

    /// Raises an alarm, which is an escalation from this service to the Chief. It stays open until it is decided, or
    /// until [`Self::clear_alarm`] names its topic.
    pub fn raise_alarm(&mut self, topic: &str, kind: EscalationType, situation: Situation, options: Vec<Choice>) {
        let id = self.new_id(topic);
        let mut escalation =
            EscalationToChiefAgentic::new(id, self.now.wall, S::NAME.sender_name(), kind, situation, options);
        escalation.topic = Some(topic.to_owned());
        forward_alarm(self.decision, S::NAME, &escalation);
    }

    /// Withdraws this service's alarm on a topic, because its cause is gone.
    pub fn clear_alarm(&mut self, topic: &str) {
        self.send_message(
            ServiceName::Escalation,
            ServiceMessage::ClearAlarm { from: S::NAME, topic: topic.to_owned() },
        );
    }

    /// Publishes to agents. Unlike a service message, this is not stored and may be lost.
    pub fn publish(&mut self, subject: OutboundSubject, body: &impl Serialize) {
        self.decision.publications.push((subject, to_json(body)));
    }
}

/// Requests that cannot be answered at once.
impl<S: Service> Context<'_, S> {
    /// Waits on `key` if the caller can wait, and otherwise replies at once.
    pub fn wait_or_reply(&self, key: impl ToString, reply: impl FnOnce() -> Reply<S>) -> Result<Outcome<S>, Refusal> {
        if self.can_wait { Ok(Outcome::Wait(key.to_string())) } else { Ok(Outcome::Reply(reply())) }
    }

    /// Ends a pending request with this reply.
    pub fn answer_pending(&mut self, request_key: &str, reply: Reply<S>) {
        self.decision.resolutions.push((request_key.to_owned(), Resolution::Answer(reply.into_dyn())));
    }

    /// Has a pending request decided again from the start, if its caller is still waiting.
    pub fn retry_pending(&mut self, request_key: &str) {
        self.decision.resolutions.push((request_key.to_owned(), Resolution::DecideAgain));
    }
}

fn derive_id(service: ServiceName, at: Timestamp, about: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{service} {at} {about}").as_bytes())
}

fn request_json(request: &impl Serialize) -> Value {
    serde_json::to_value(request).expect("requests are plain data")
}

fn forward_json(decision: &mut Decision, request_key: &str, caller: Caller, spec: &VerbSpec, body: Value) {
    let message = ServiceMessage::ForwardedRequest {
        request_key: request_key.to_owned(),
        caller,
        verb: spec.verb.to_owned(),
        body,
    };
    decision.send_message(spec.service, message);
}

/// No request waits for the reply to an alarm, so its request key is empty.
fn forward_alarm(decision: &mut Decision, from: ServiceName, escalation: &EscalationToChiefAgentic) {
    let caller = Caller::new(from.sender_name());
    forward_json(decision, "", caller, EscalationToChiefAgentic::spec(), request_json(escalation));
}
