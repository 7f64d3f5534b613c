//! The `raise` verb, which opens an escalation or joins an open one that asks the same question.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Name, Refusal, ServiceName, Verb,
    definition::Permission,
    delegation::Block,
    error::check_reply,
    escalation::{Action, Escalation, EscalationToChiefAgentic, Event},
    subject::OutboundSubject,
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{
    pools::{alarm_pool, question_pool},
    queries::escalation_reply,
    reminders::first_reminder_at,
    state::{EscalationService, asker_of},
};

/// The fields that the bus adds to a question. If an asker could set them, it could forge a decision.
const RESERVED_FIELDS: [&str; 8] =
    ["state", "count", "decision", "raised_at", "askers", "remind_at", "reminders", "used_at"];
/// At either of these limits, a further question is refused.
const MAX_OPEN_ESCALATIONS: usize = 10_000;
const MAX_ASKERS_PER_ESCALATION: usize = 1_000;

impl EscalationService {
    pub(crate) fn raise(
        &self,
        question: &EscalationToChiefAgentic,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        require_valid_question(question, cx)?;
        if self.is_repeat(question, cx)? {
            return escalation_reply(question.escalation_id).into();
        }

        let alarm_pool = pool_if_alarm(question, cx);
        let is_alarm = alarm_pool.is_some();
        let pool = alarm_pool.or_else(|| question_pool(question));
        if let Some(existing) = pool.as_ref().and_then(|pool| self.open_in_pool(pool)) {
            require_room_to_join(existing)?;
        } else {
            self.require_room_to_open()?;
            if is_alarm {
                self.withdraw_replaced_offers(question, cx);
            } else {
                self.require_within_quota(&question.from_agent, cx)?;
            }
        }

        let Some(task_id) = &question.task_id else { return self.open_or_join(question, pool, cx).into() };
        let block = Block { id: task_id.clone(), blocked_by: Vec::new(), escalation_id: Some(question.escalation_id) };
        cx.forward(cx.caller.clone(), &block);
        let pending = Event::EscalationPending { request_key: cx.request_key.to_owned(), escalation: question.clone() };
        cx.record_private(&question.from_agent, Vec::new(), pending);
        Ok(Outcome::Pending)
    }

    /// Raises a pending question if `delegation` has blocked its task, and otherwise passes on the refusal.
    pub(crate) fn finish_pending_raise(
        &self,
        question: &EscalationToChiefAgentic,
        request_key: String,
        block_reply: &str,
        cx: &mut Context<Self>,
    ) {
        let answer = match check_reply(block_reply.as_bytes()) {
            Ok(()) => {
                let blocked = Block::decode_reply(block_reply.as_bytes()).ok();
                let target = blocked.and_then(|blocked| blocked.task.target()).or_else(|| question.target.clone());
                let question = EscalationToChiefAgentic { target, ..question.clone() };
                self.open_or_join(&question, question_pool(&question), cx)
            }
            Err(refusal) => Reply::refusal(refusal),
        };
        cx.answer_pending(&request_key, answer);

        let caller = cx.caller_name().clone();
        cx.record_private(&caller, Vec::new(), Event::EscalationSettled { request_key });
    }

    /// Whether this question has been asked under this id before. It refuses an id that another question has.
    fn is_repeat(&self, question: &EscalationToChiefAgentic, cx: &Context<Self>) -> Result<bool, Refusal> {
        let id = question.escalation_id;
        if self.pending.values().any(|pending| pending.escalation_id == id) {
            return Err(Code::Unavailable.because("an escalation with this id is being raised; try again"));
        }
        let known = match self.find(&id.to_string(), &cx.archive) {
            Ok(escalation) => escalation.question,
            Err(refusal) if refusal.code == Code::NotFound => return Ok(false),
            Err(refusal) => return Err(refusal),
        };

        // The text of a question that joined another is not kept, so only its pool can be compared.
        let has_joined_before = known.escalation_id != id && question_pool(&known) == question_pool(question);
        // The bus may have filled in the target.
        let as_asked = EscalationToChiefAgentic { target: question.target.clone(), ..known };
        if as_asked == *question || has_joined_before {
            return Ok(true);
        }
        Err(Refusal::invalid("escalation_id", "another escalation has this id; make a new one"))
    }

    fn require_room_to_open(&self) -> Result<(), Refusal> {
        if self.open.len() >= MAX_OPEN_ESCALATIONS {
            let message = format!("{MAX_OPEN_ESCALATIONS} questions are open; the Chief must decide some first");
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }

    fn require_within_quota(&self, agent: &Name, cx: &Context<Self>) -> Result<(), Refusal> {
        let pending_count = self.pending.values().filter(|pending| pending.from_agent == *agent).count();
        let count = self.count_raised_by(agent) + pending_count;
        let remedy = "wait for answers, or withdraw some";
        cx.require_within_quota(count, |quotas| quotas.open_escalations, "open escalations", remedy)
    }

    fn open_or_join(
        &self,
        question: &EscalationToChiefAgentic,
        pool: Option<String>,
        cx: &mut Context<Self>,
    ) -> Reply<Self> {
        let remind_at = first_reminder_at(question, cx.now.wall);
        let event = match pool.as_ref().and_then(|pool| self.open_in_pool(pool)) {
            Some(existing) => {
                // A new asker's deadline can bring the first reminder forward, but no later one.
                let remind_at =
                    if existing.reminders == 0 { remind_at.min(existing.remind_at) } else { existing.remind_at };
                let escalation_id = existing.question.escalation_id;
                Event::EscalationJoined { escalation_id, asker: asker_of(question), remind_at }
            }
            None => {
                cx.publish(OutboundSubject::Chief, question);
                Event::EscalationRaised { escalation: question.clone(), pool, remind_at }
            }
        };
        cx.record_private(&question.from_agent, vec![question.from_agent.clone()], event);
        escalation_reply(question.escalation_id)
    }
}

fn require_valid_question(question: &EscalationToChiefAgentic, cx: &Context<EscalationService>) -> Result<(), Refusal> {
    let asker = &question.from_agent;
    let caller = cx.caller_name();
    if asker != caller {
        let message = format!("from_agent is {asker} but the token is {caller}'s; speak under your own name");
        return Err(Code::Forbidden.because(message).with_detail("field", "from_agent"));
    }
    for field in RESERVED_FIELDS {
        if question.other.contains_key(field) {
            return Err(Refusal::invalid(field, "the bus sets this field; leave it out"));
        }
    }
    if question.actions().any(|action| matches!(action, Action::Merge { .. })) {
        cx.require_permission(Permission::OpenPullRequests, "ask for work to be shipped")?;
    }

    let labels: BTreeSet<_> = question.options.iter().map(|option| option.label.trim().to_lowercase()).collect();
    if labels.len() < question.options.len() || labels.contains("") {
        let message = "give each option a label of its own, since the Chief answers with one";
        return Err(Refusal::invalid("options", message));
    }
    Ok(())
}

/// A question is an alarm if it has a topic and a service has forwarded it. That service must not be `mail`, which
/// only passes on an agent's own question.
fn pool_if_alarm(question: &EscalationToChiefAgentic, cx: &Context<EscalationService>) -> Option<String> {
    let service = cx.forwarded_by.filter(|service| *service != ServiceName::Mail)?;
    let topic = question.topic.as_ref()?;
    Some(alarm_pool(service, topic))
}

fn require_room_to_join(escalation: &Escalation) -> Result<(), Refusal> {
    if escalation.askers.len() >= MAX_ASKERS_PER_ESCALATION {
        let id = escalation.question.short_id();
        let message = format!("{MAX_ASKERS_PER_ESCALATION} askers already wait for the answer to this question, {id}");
        return Err(Code::TooLarge.because(message));
    }
    Ok(())
}
