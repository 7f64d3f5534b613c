//! Raising a question, or joining the same one that someone else has raised.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Refusal, ServiceName,
    definition::Permission,
    delegation::Block,
    error::read_reply,
    escalation::{Action, Asker, EscalationToChiefAgentic, Event},
    sha256,
    subject::OutboundSubject,
};
use crewbus_replica::{Outcome, Reply};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{Cx, Decided, Desk, reminding::first_reminder, reply};

/// The fields that the bus adds to a question. An asker's own would pass for the bus's word.
const OUR_FIELDS: [&str; 8] =
    ["state", "count", "decision", "raised_at", "askers", "remind_at", "reminders", "used_at"];
const MAX_OPEN: usize = 10_000;
const MAX_ASKERS: usize = 1_000;

fn check(question: &EscalationToChiefAgentic, cx: &Cx) -> Result<(), Refusal> {
    let (from, me) = (&question.from_agent, cx.caller_name());
    if from != me {
        let message = format!("from_agent is {from} but the token is {me}'s; speak under your own name");
        return Err(Code::Forbidden.because(message).with_detail("field", "from_agent"));
    }
    if let Some(field) = OUR_FIELDS.into_iter().find(|field| question.other.contains_key(*field)) {
        return Err(Refusal::invalid(field, "the bus sets this field; leave it out"));
    }
    if question.actions().any(|action| matches!(action, Action::Merge { .. })) {
        cx.require_permission(Permission::OpenPullRequests, "ask for work to be shipped")?;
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

/// The pool of a question that a service raises, and clears when its cause is gone.
pub(crate) fn service_pool(service: ServiceName, topic: &str) -> String {
    format!("{service} {topic}")
}

/// Without case, spacing and the punctuation that ends a sentence.
fn plain(text: &str) -> String {
    text.trim_end_matches(|c: char| c.is_whitespace() || ".?!".contains(c))
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_lowercase()
}

/// Two questions are one only if every answer means the same to both.
fn agents_pool(question: &EscalationToChiefAgentic) -> Option<String> {
    let topic = question.topic.as_deref();
    let options = question.options.iter().map(|option| {
        json!([plain(&option.label), topic.is_none().then(|| plain(&option.description)), option.carries_out])
            .to_string()
    });
    let about = plain(topic.unwrap_or(&question.situation.summary));
    let whole = json!([question.escalation_type, topic.is_some(), about, options.collect::<BTreeSet<_>>()]);
    (!question.is_approval()).then(|| sha256(whole.to_string()))
}

impl Desk {
    pub(crate) fn ask(&self, question: &EscalationToChiefAgentic, cx: Cx) -> Decided {
        check(question, &cx)?;
        let id = question.escalation_id;
        if self.pending.values().any(|pending| pending.escalation_id == id) {
            return Err(Code::Unavailable.because("an escalation with this id is being raised; try again"));
        }
        match self.find(&id.to_string(), &cx.archive) {
            Ok(known) if known.question == *question => return reply(id, Vec::new()).into(),
            Ok(known)
                if known.question.escalation_id != id && agents_pool(&known.question) == agents_pool(question) =>
            {
                return reply(id, Vec::new()).into();
            }
            Ok(_) => return Err(Refusal::invalid("escalation_id", "another escalation has this id; make a new one")),
            Err(refusal) if refusal.code != Code::NotFound => return Err(refusal),
            Err(_) => {}
        }
        // Mail only passes on an agent's own words.
        let of_service = cx.forwarded_by.filter(|service| *service != ServiceName::Mail).zip(question.topic.as_ref());
        let pool = of_service.map(|(service, topic)| service_pool(service, topic)).or_else(|| agents_pool(question));
        self.make_room(question, pool.as_deref(), of_service.is_none(), &cx)?;
        let Some(task_id) = &question.task_id else { return self.raise(question, pool, cx).into() };
        cx.forward(cx.caller.clone(), &Block { id: task_id.clone(), blocked_by: Vec::new(), escalation_id: Some(id) });
        let pending = Event::EscalationPending { request_key: cx.request_key.to_owned(), escalation: question.clone() };
        cx.record_private(&question.from_agent, Vec::new(), pending);
        Ok(Outcome::Pending)
    }

    fn make_room(
        &self,
        question: &EscalationToChiefAgentic,
        pool: Option<&str>,
        has_quota: bool,
        cx: &Cx,
    ) -> Result<(), Refusal> {
        let from = &question.from_agent;
        match pool.and_then(|pool| self.in_pool(pool)) {
            Some(same) if same.askers.len() >= MAX_ASKERS => Err(Code::TooLarge
                .because(format!("{MAX_ASKERS} are already waiting for this answer, as {}", same.question.short_id()))),
            None if self.open.len() >= MAX_OPEN => {
                Err(Code::TooLarge.because(format!("{MAX_OPEN} questions are open; the Chief must settle some first")))
            }
            None if has_quota => {
                let own =
                    self.raised_by.count(from) + self.pending.values().filter(|own| own.from_agent == *from).count();
                cx.require_within_quota(
                    own,
                    |quotas| quotas.open_escalations,
                    "open escalations",
                    "wait for answers, or withdraw some",
                )
            }
            _ => Ok(()),
        }
    }

    fn raise(&self, question: &EscalationToChiefAgentic, pool: Option<String>, cx: Cx) -> Reply<Self> {
        let (from, remind_at) = (&question.from_agent, first_reminder(question, cx.now.wall));
        let event = match pool.as_ref().and_then(|pool| self.in_pool(pool)) {
            Some(same) => Event::EscalationJoined {
                escalation_id: same.question.escalation_id,
                asker: Asker {
                    agent: from.clone(),
                    escalation_id: question.escalation_id,
                    task_id: question.task_id.clone(),
                },
                remind_at: if same.reminders == 0 { remind_at.min(same.remind_at) } else { same.remind_at },
            },
            None => {
                cx.publish(OutboundSubject::Chief, question);
                Event::EscalationRaised { escalation: question.clone(), pool, remind_at }
            }
        };
        cx.record_private(from, vec![from.clone()], event);
        reply(question.escalation_id, Vec::new())
    }

    /// Delegation has answered about a question's task.
    pub(crate) fn task_is_blocked(&self, ticket: String, answer: &str, cx: Cx) {
        let question = &self.pending[&ticket];
        let outcome = read_reply(answer.as_bytes())
            .map_or_else(Reply::refusal, |IgnoredAny| self.raise(question, agents_pool(question), cx));
        cx.answer_pending(&ticket, outcome);
        cx.record_private(&cx.caller_name().clone(), Vec::new(), Event::EscalationSettled { request_key: ticket });
    }
}
