//! The `escalation` service: the questions that agents and services ask the Chief, and the Chief's decisions.
//!
//! It promises that:
//! - an escalation has at most one decision, and only the Chief makes it;
//! - a question about a task is raised only after `delegation` has blocked that task;
//! - `decide` is answered only after the chosen option's actions have been tried and the waiting tasks are unblocked,
//!   so the Chief's next command never finds a task that has not had the decision yet;
//! - the same question from several agents is one escalation, whose answer reaches them all.
//!
//! There are no default answers, because silence must not count as consent. A deadline only causes a reminder.
//! The service also sends no notices, since it does no I/O. It lists the escalations that are due one, for the notifier
//! that runs beside it.
//!
//! `state` has the stored types and applies events to them. The other modules hold the rules, and change nothing.

mod actions;
mod closing;
mod decide;
mod pools;
mod queries;
mod raise;
mod reminders;
mod state;
#[cfg(test)]
mod tests;
mod withdraw;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    escalation::{Event, Request},
    service_message::ServiceMessage,
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Service, StatefulService};
use uuid::Uuid;

pub use crate::state::EscalationService;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<EscalationService>()
}

impl Service for EscalationService {
    const NAME: ServiceName = ServiceName::Escalation;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    /// The escalation with this id is due a reminder.
    type Timer = Uuid;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::EscalationToChiefAgentic(question) => self.raise(question, cx),
            Request::Decide(request) => self.decide_escalation(request, cx),
            Request::Withdraw(request) => self.withdraw(&request.id, cx),
            Request::UseApproval(request) => self.use_approval(&request.id, cx),
            Request::ListUnnotified(_) => self.list_unnotified(cx),
            Request::MarkNotified(request) => self.mark_notified(&request.ids, cx),
            Request::AwaitDecision(request) => self.await_decision(&request.id, cx),
            Request::Show(request) => self.show(&request.id, cx),
            Request::List(request) => self.list(request, cx),
        }
    }

    fn react(&self, cause: Cause<Uuid>, cx: &mut Context<Self>) {
        match cause {
            Cause::Timer(id) => self.remind(id, cx),
            Cause::Message(ServiceMessage::ForwardedReply { request_key, reply }) => {
                if let Some(question) = self.pending.get(&request_key) {
                    self.finish_pending_raise(question, request_key, &reply, cx);
                } else {
                    self.finish_closing_step(request_key, &reply, cx);
                }
            }
            Cause::Message(ServiceMessage::WithdrawEscalation { escalation_id }) => {
                self.withdraw_for_ended_task(escalation_id, cx);
            }
            Cause::Message(ServiceMessage::ClearAlarm { from, topic }) => self.withdraw_alarm(from, &topic, cx),
            Cause::Message(_) | Cause::AgentUpdate(_) | Cause::WaitEnded(_) => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Uuid>) {
        self.apply_event(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Uuid, Deadline)> {
        let escalations = self.open.values().map(|open| &open.escalation);
        escalations.map(|escalation| (escalation.question.escalation_id, Deadline::At(escalation.remind_at))).collect()
    }

    fn rebuild_indexes(&mut self) {
        self.index_all();
    }
}
