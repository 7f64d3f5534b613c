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
    between::Tell,
    escalation::{EscalationReply, Event, Request},
};
use crewbus_replica::{Cause, Context, Effects, Outcome, Reply, Service, When};
use uuid::Uuid;

pub use crate::desk::Desk;

/// Woken when there is something to notify the Chief of.
const NOTICES: &str = "notices";

type Cx<'a, 'b> = &'a mut Context<'b, Desk>;
type Decided = Result<Outcome<Desk>, Refusal>;

/// The escalation as the decision leaves it.
fn reply(id: Uuid, problems: Vec<String>) -> Reply<Desk> {
    Reply::after(move |desk: &Desk, finished| {
        Ok(EscalationReply { escalation: desk.find(&id.to_string(), finished)?, problems })
    })
}

impl Service for Desk {
    const NAME: ServiceName = ServiceName::Escalation;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const FINISHES: bool = true;

    type Request = Request;
    type Event = Event;
    /// The next reminder of the escalation with this id.
    type Timer = Uuid;
    type Memory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::EscalationToChiefAgentic(question) => self.ask(question, cx),
            Request::Decide(decide) => self.choose(decide, cx),
            Request::Withdraw(withdraw) => self.withdraw(&withdraw.id, cx),
            Request::Use(approval) => self.spend(&approval.id, cx),
            Request::Unnoticed(_) => self.unnoticed(cx),
            Request::Noticed(noticed) => self.note_noticed(&noticed.ids, cx),
            Request::AwaitDecision(wanted) => self.await_decision(&wanted.id, cx),
            Request::Show(show) => reply(self.visible(&show.id, &cx)?.question.escalation_id, Vec::new()).into(),
            Request::List(list) => self.list(list, cx),
        }
    }

    fn react(&self, cause: Cause<Uuid>, cx: Cx) {
        match cause {
            Cause::Timer(id) => self.remind(id, cx),
            Cause::Told(Tell::Answer { ticket, reply }) if self.pending.contains_key(&ticket) => {
                self.task_is_blocked(ticket, &reply, cx);
            }
            Cause::Told(Tell::Answer { ticket, reply }) => self.step_is_done(ticket, &reply, cx),
            Cause::Told(Tell::Withdraw { escalation_id }) => self.task_is_gone(escalation_id, cx),
            Cause::Told(Tell::AllClear { from, topic }) => self.cause_is_gone(from, &topic, cx),
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Uuid>) {
        self.record(event, at, effects);
    }

    fn timers(&self) -> Vec<(Uuid, When)> {
        self.escalations().map(|open| (open.question.escalation_id, When::At(open.remind_at))).collect()
    }

    fn reindex(&mut self) {
        self.rebuild();
    }
}
