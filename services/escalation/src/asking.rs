//! Raising a question.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Refusal,
    delegation::Block,
    error::read_reply,
    escalation::{EscalationToChiefAgentic, Event},
    subject::Outbound,
};
use crewbus_replica::{Outcome, Reply};
use serde::de::IgnoredAny;

use crate::{Cx, Decided, Desk, reply};

/// The fields that the bus adds to a question. An asker's own would pass for the bus's word.
const OUR_FIELDS: [&str; 4] = ["state", "count", "decision", "raised_at"];

fn check(question: &EscalationToChiefAgentic, cx: &Cx) -> Result<(), Refusal> {
    let (from, me) = (&question.from_agent, cx.me());
    if from != me {
        let message = format!("from_agent is {from} but the token is {me}'s; speak under your own name");
        return Err(Code::Forbidden.because(message).with("field", "from_agent"));
    }
    if let Some(field) = OUR_FIELDS.into_iter().find(|field| question.other.contains_key(*field)) {
        return Err(Refusal::invalid(field, "the bus sets this field; leave it out"));
    }
    let labels: BTreeSet<_> = question.labels().iter().map(|label| label.trim().to_lowercase()).collect();
    if labels.len() < question.options.len() || labels.contains("") {
        return Err(Refusal::invalid(
            "options",
            "give each option a label of its own, since the Chief answers with one",
        ));
    }
    Ok(())
}

fn raise(question: &EscalationToChiefAgentic, cx: Cx) {
    let from = &question.from_agent;
    cx.record_private(from, vec![from.clone()], Event::EscalationRaised { escalation: question.clone() });
    cx.publish(Outbound::Chief, question);
}

impl Desk {
    pub(crate) fn ask(&self, question: &EscalationToChiefAgentic, cx: Cx) -> Decided {
        check(question, &cx)?;
        let id = question.escalation_id;
        if self.pending.values().any(|pending| pending.escalation_id == id) {
            return Err(Code::Unavailable.because("an escalation with this id is being raised; try again"));
        }
        match self.find(&id.to_string(), &cx.finished) {
            Ok(known) if known.question == *question => return reply(id).into(),
            Ok(_) => return Err(Refusal::invalid("escalation_id", "another escalation has this id; make a new one")),
            Err(refusal) if refusal.code != Code::NotFound => return Err(refusal),
            Err(_) => {}
        }
        let open = self.open.values().map(|open| &open.question).chain(self.pending.values());
        let own = open.filter(|open| open.from_agent == question.from_agent).count();
        cx.within_quota(
            own,
            |quotas| quotas.open_escalations,
            "open escalations",
            "wait for answers, or withdraw some",
        )?;
        let Some(task_id) = &question.task_id else {
            raise(question, cx);
            return reply(id).into();
        };
        cx.ask(cx.caller.clone(), &Block { id: task_id.clone(), blocked_by: Vec::new(), escalation_id: Some(id) });
        let pending = Event::EscalationPending { ticket: cx.ticket.to_owned(), escalation: question.clone() };
        cx.record_private(&question.from_agent, Vec::new(), pending);
        Ok(Outcome::Pending)
    }

    /// Delegation has answered about a task.
    pub(crate) fn settle(&self, ticket: String, answer: &str, cx: Cx) {
        let outcome = match (self.pending.get(&ticket), self.closing.get(&ticket)) {
            (Some(question), _) => read_reply(answer.as_bytes()).map_or_else(Reply::refusal, |IgnoredAny| {
                raise(question, cx);
                reply(question.escalation_id)
            }),
            // The decision stands even if its task has gone.
            (None, Some(id)) => reply(*id),
            (None, None) => return,
        };
        cx.answer(&ticket, outcome);
        cx.record_private(&cx.me().clone(), Vec::new(), Event::EscalationSettled { ticket });
    }
}
