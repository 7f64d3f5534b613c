//! What the Chief was asked, and what was decided.
//!
//! Invariant: a question has at most one decision, and only the Chief makes it. Silence decides nothing.
//!
//! A question about a task is raised only once delegation has blocked that task, and a decision is answered only
//! once the task is free again. So neither asker nor Chief can act on a task that has not heard yet.

mod asking;
mod deciding;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, convert::Infallible};

use crewbus_protocol::{
    Code, Refusal, Role, ServiceName, Timestamp,
    between::Tell,
    escalation::{
        Escalation, EscalationReply, EscalationState, EscalationToChiefAgentic, Escalations, Event, List, Request,
    },
    shorten,
};
use crewbus_replica::{Cause, Context, Effects, Finished, Outcome, Reply, Service, page};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Desk {
    /// By the text of the id, so that the start of one can be looked up.
    open: BTreeMap<String, Escalation>,
    /// Questions whose task is being blocked, by ticket.
    pending: BTreeMap<String, EscalationToChiefAgentic>,
    /// Closed questions whose task is being freed, by ticket.
    closing: BTreeMap<String, Uuid>,
}

type Cx<'a, 'b> = &'a mut Context<'b, Desk>;
type Decided = Result<Outcome<Desk>, Refusal>;

/// The escalation as the decision leaves it.
fn reply(id: Uuid) -> Reply<Desk> {
    Reply::after(move |desk: &Desk, finished| Ok(EscalationReply { escalation: desk.find(&id.to_string(), finished)? }))
}

fn may_see(escalation: &Escalation, cx: &Cx) -> bool {
    escalation.question.from_agent == *cx.me() || cx.has_role(Role::Chief)
}

impl Desk {
    /// By its id, or by the start of it. An open one is preferred, since that is what a person would mean.
    fn find(&self, id: &str, finished: &Finished) -> Result<Escalation, Refusal> {
        let id = id.trim().to_ascii_lowercase();
        let open = self.open.range(id.clone()..).take_while(|(key, _)| key.starts_with(&id));
        let mut found: Vec<_> = open.take(2).map(|(_, escalation)| escalation.clone()).collect();
        if found.is_empty() {
            found = finished.starting_with(&id, 2)?;
        }
        match (found.pop(), found.is_empty()) {
            (Some(escalation), true) => Ok(escalation),
            (Some(_), false) => {
                Err(Refusal::invalid("id", format!("several escalations begin {id:?}; give more of the id")))
            }
            (None, _) => Err(Code::NotFound
                .because(format!("there is no escalation {}; `crewbus escalations` lists them", shorten(&id, 40)))),
        }
    }

    fn visible(&self, id: &str, cx: &Cx) -> Result<Escalation, Refusal> {
        let escalation = self.find(id, &cx.finished)?;
        match may_see(&escalation, cx) {
            true => Ok(escalation),
            false => Err(Code::Forbidden
                .because("that escalation is between its asker and the Chief; `crewbus escalations` lists yours")),
        }
    }

    fn list(&self, List { all, cursor }: &List, cx: Cx) -> Decided {
        let after = cursor.as_deref().unwrap_or_default();
        let open = self
            .open
            .range(after.to_owned()..)
            .filter(|(key, _)| *key != after)
            .map(|(key, open)| (key.clone(), open.clone()));
        let (mut escalations, cursor) = if *all { cx.finished.page_with(cursor.as_deref(), open)? } else { page(open) };
        escalations.retain(|escalation| may_see(escalation, &cx));
        Reply::of(&Escalations { escalations, cursor }).into()
    }

    fn close(&mut self, id: &Uuid, effects: &mut Effects<Infallible>, change: impl FnOnce(&mut Escalation)) {
        let mut escalation = self.open.remove(&id.to_string()).expect("only an open escalation is closed");
        change(&mut escalation);
        effects.finish(id, &escalation);
        effects.wake(id.to_string());
    }
}

impl Service for Desk {
    const NAME: ServiceName = ServiceName::Escalation;
    const FINISHES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Infallible;
    type Memory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::EscalationToChiefAgentic(question) => self.ask(question, cx),
            Request::Decide(decide) => self.choose(decide, cx),
            Request::Withdraw(withdraw) => self.withdraw(&withdraw.id, cx),
            Request::AwaitDecision(wanted) => self.await_decision(&wanted.id, cx),
            Request::Show(show) => Reply::of(&EscalationReply { escalation: self.visible(&show.id, &cx)? }).into(),
            Request::List(list) => self.list(list, cx),
        }
    }

    fn react(&self, cause: Cause<Infallible>, cx: Cx) {
        match cause {
            Cause::Told(Tell::Answer { ticket, reply }) => self.settle(ticket, &reply, cx),
            Cause::Told(Tell::Withdraw { escalation_id }) => {
                self.open
                    .get(&escalation_id.to_string())
                    .into_iter()
                    .for_each(|open| deciding::record_withdrawal(open, cx));
            }
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Infallible>) {
        match event {
            Event::EscalationPending { ticket, escalation } => {
                _ = self.pending.insert(ticket.clone(), escalation.clone())
            }
            Event::EscalationClosing { ticket, escalation_id } => {
                _ = self.closing.insert(ticket.clone(), *escalation_id)
            }
            Event::EscalationSettled { ticket } => _ = (self.pending.remove(ticket), self.closing.remove(ticket)),
            Event::EscalationRaised { escalation } => {
                let question = escalation.clone();
                let open =
                    Escalation { state: EscalationState::Open, count: 1, decision: None, raised_at: at, question };
                self.open.insert(escalation.escalation_id.to_string(), open);
            }
            Event::EscalationDecided { escalation_id, decision } => self.close(escalation_id, effects, |escalation| {
                (escalation.state, escalation.decision) = (EscalationState::Decided, Some(decision.clone()));
            }),
            Event::EscalationWithdrawn { escalation_id } => {
                self.close(escalation_id, effects, |escalation| escalation.state = EscalationState::Withdrawn);
            }
        }
    }
}
