//! Decisions: the Chief makes one, an asker waits for it, and an asker uses it up as an approval.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Refusal,
    escalation::{Asker, Choice, Decide, Decision, Escalation, EscalationState, EscalationToChiefAgentic, Event},
    limits,
    mail::{MessageType, Payload},
    shorten,
    task::ChiefAnswer,
    truncate_to_json_bytes,
};
use crewbus_replica::{Context, Outcome, Reply};
use serde_json::json;

use crate::{
    actions::carry_out,
    closing::{reply_after_steps, require_open, unblock_tasks},
    queries::escalation_reply,
    state::{EscalationService, audience},
};

/// How much is quoted of the question, and of the chosen option's label and description, in mail and in a task's brief.
const MAX_QUOTED_BYTES: usize = 2_000;
const MAX_QUOTED_LABEL_CHARS: usize = 60;

impl EscalationService {
    pub(crate) fn decide_escalation(&self, request: &Decide, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let escalation = self.find(&request.id, &cx.archive)?;
        require_open(&escalation)?;
        let option = find_option(&escalation.question, &request.label)?;
        if option.needs_note() && request.note.as_ref().is_none_or(|note| note.trim().is_empty()) {
            return Err(Refusal::invalid("note", "this option sends your note as the answer, so write one"));
        }

        let escalation_id = escalation.question.escalation_id;
        let decision = Decision {
            label: option.label.clone(),
            note: request.note.clone(),
            decided_by: cx.caller_name().clone(),
            decided_at: cx.now.wall,
        };
        let event = Event::EscalationDecided { escalation_id, decision: decision.clone() };
        cx.record_private(&decision.decided_by, audience(&escalation), event);

        let answer = ChiefAnswer {
            escalation_id,
            question: truncate_to_json_bytes(&escalation.question.situation.summary, MAX_QUOTED_BYTES),
            label: truncate_to_json_bytes(&option.label, MAX_QUOTED_BYTES),
            description: truncate_to_json_bytes(&option.description, MAX_QUOTED_BYTES),
            note: request.note.as_ref().map(|note| truncate_to_json_bytes(note, limits::MAX_TASK_TEXT_BYTES)),
        };
        mail_decision(&escalation.askers, &decision, &answer, cx);

        // The actions go first, so that a task which is to be canceled is never ready.
        for action in &option.carries_out {
            carry_out(action.clone(), &answer, cx);
        }
        let unblock_steps = unblock_tasks(&escalation.askers, Some(&answer), cx);
        Ok(reply_after_steps(escalation_id, option.carries_out.len() + unblock_steps, cx))
    }

    pub(crate) fn await_decision(&self, id: &str, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let escalation = self.find_visible(id, cx)?;
        let escalation_id = escalation.question.escalation_id;
        match escalation.state {
            EscalationState::Decided => escalation_reply(escalation_id).into(),
            EscalationState::Withdrawn => Err(undecided(&escalation)),
            EscalationState::Open => cx.wait_or_reply(escalation_id, || Reply::refusal(undecided(&escalation))),
        }
    }

    /// Marks a decision as used. That succeeds only once, so one approval allows one action.
    pub(crate) fn use_approval(&self, id: &str, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let mut escalation = self.find_visible(id, cx)?;
        if escalation.decision.is_none() {
            return Err(undecided(&escalation));
        }
        if let Some(used_at) = escalation.used_at {
            let short_id = escalation.question.short_id();
            let message = format!("{short_id} was used at {used_at}, and a decision is good for one action; ask again");
            return Err(Code::AlreadyDecided.because(message).with_detail("used_at", used_at));
        }

        escalation.used_at = Some(cx.now.wall);
        let escalation_id = escalation.question.escalation_id;
        let caller = cx.caller_name().clone();
        cx.record_private(&caller, audience(&escalation), Event::EscalationUsed { escalation: Box::new(escalation) });
        escalation_reply(escalation_id).into()
    }
}

/// The option with this label, ignoring case and the spaces around it.
fn find_option<'a>(question: &'a EscalationToChiefAgentic, label: &str) -> Result<&'a Choice, Refusal> {
    let wanted = label.trim().to_lowercase();
    if let Some(option) = question.options.iter().find(|option| option.label.trim().to_lowercase() == wanted) {
        return Ok(option);
    }
    let label = shorten(label, MAX_QUOTED_LABEL_CHARS);
    let labels = question.labels().join(", ");
    Err(Refusal::invalid("label", format!("{label:?} is not an option; choose one of {labels}")))
}

/// Sends one mail to each agent that asked, with the id under which it first did. A service has no inbox.
fn mail_decision(askers: &[Asker], decision: &Decision, answer: &ChiefAnswer, cx: &mut Context<EscalationService>) {
    let mut mailed = BTreeSet::new();
    for asker in askers {
        if asker.agent.is_service() || mailed.contains(&asker.agent) {
            continue;
        }
        let summary = format!("The Chief chose {:?}: {}", answer.label, answer.question);
        let fields = json!({ "escalation_id": asker.escalation_id, "decision": decision });
        let payload = Payload { details: decision.note.clone(), ..Payload::with_summary(summary, fields) };
        cx.send_mail(&asker.agent, &asker.escalation_id.to_string(), MessageType::StatusUpdate, payload);
        mailed.insert(&asker.agent);
    }
}

fn undecided(escalation: &Escalation) -> Refusal {
    let id = escalation.question.short_id();
    let message = if escalation.state == EscalationState::Withdrawn {
        format!("{id} was withdrawn and will not be decided; ask again if it still matters")
    } else {
        format!("{id} is not decided yet, and that is not a yes; do other work, or wait with --wait")
    };
    Code::Undecided.because(message).with_detail("state", escalation.state)
}
