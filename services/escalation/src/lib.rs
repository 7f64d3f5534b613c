//! What the Chief was asked, and what was decided.
//!
//! Invariant: a question has at most one decision, and only the Chief makes it. Silence decides nothing: a deadline
//! only reminds.
//!
//! A question about a task is raised only once delegation has blocked that task, and a decision is answered only
//! once its actions are carried out and its tasks are free. So nobody can act on a task that has not heard yet.

mod asking;
mod deciding;
mod desk;
mod reminding;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    escalation::{EscalationReply, Event, Request},
    service_message::ServiceMessage,
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Reply, Service};
use uuid::Uuid;

pub use crate::desk::Desk;

/// Woken when there is something to notify the Chief of.
const NOTICES: &str = "notices";

type Cx<'a, 'b> = &'a mut Context<'b, Desk>;
type Decided = Result<Outcome<Desk>, Refusal>;

/// The escalation as the decision leaves it.
fn reply(id: Uuid, problems: Vec<String>) -> Reply<Desk> {
    Reply::from_state(move |desk: &Desk, finished| {
        Ok(EscalationReply { escalation: desk.find(&id.to_string(), finished)?, problems })
    })
}

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Desk>()
}

impl Service for Desk {
    const NAME: ServiceName = ServiceName::Escalation;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    /// The next reminder of the escalation with this id.
    type Timer = Uuid;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::EscalationToChiefAgentic(question) => self.ask(question, cx),
            Request::Decide(decide) => self.choose(decide, cx),
            Request::Withdraw(withdraw) => self.withdraw(&withdraw.id, cx),
            Request::UseApproval(approval) => self.spend(&approval.id, cx),
            Request::ListUnnotified(_) => self.unnoticed(cx),
            Request::MarkNotified(noticed) => self.note_noticed(&noticed.ids, cx),
            Request::AwaitDecision(wanted) => self.await_decision(&wanted.id, cx),
            Request::Show(show) => reply(self.visible(&show.id, &cx)?.question.escalation_id, Vec::new()).into(),
            Request::List(list) => self.list(list, cx),
        }
    }

    fn react(&self, cause: Cause<Uuid>, cx: Cx) {
        match cause {
            Cause::Timer(id) => self.remind(id, cx),
            Cause::Message(ServiceMessage::ForwardedReply { request_key: ticket, reply })
                if self.pending.contains_key(&ticket) =>
            {
                self.task_is_blocked(ticket, &reply, cx);
            }
            Cause::Message(ServiceMessage::ForwardedReply { request_key: ticket, reply }) => {
                self.step_is_done(ticket, &reply, cx)
            }
            Cause::Message(ServiceMessage::WithdrawEscalation { escalation_id }) => {
                self.task_is_gone(escalation_id, cx)
            }
            Cause::Message(ServiceMessage::ClearAlarm { from, topic }) => self.cause_is_gone(from, &topic, cx),
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Uuid>) {
        self.record(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Uuid, Deadline)> {
        self.escalations().map(|open| (open.question.escalation_id, Deadline::At(open.remind_at))).collect()
    }

    fn rebuild_indexes(&mut self) {
        self.rebuild();
    }
}
