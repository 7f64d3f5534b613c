//! Closing a question, and telling those who wait for it.

use crewbus_protocol::{
    Code, Refusal, ServiceName,
    between::{Caller, Tell},
    clip,
    delegation::Unblock,
    escalation::{Decide, Decision, Escalation, EscalationState, Event},
    limits,
    mail::{EngSystemMessage, MessageType, Payload},
    shorten,
    task::Answer,
};
use crewbus_replica::{Outcome, Reply};
use serde_json::json;
use uuid::Uuid;

use crate::{Cx, Decided, Desk, reply};

/// How much of a question and its chosen option a task keeps for its brief.
const QUOTED_BYTES: usize = 2_000;

fn still_open(escalation: &Escalation) -> Result<(), Refusal> {
    let id = escalation.question.short_id();
    let message = match (&escalation.decision, escalation.state) {
        (_, EscalationState::Open) => return Ok(()),
        (Some(decision), _) => {
            format!("{id} was already decided as {:?}; a change of mind needs a new question", decision.label)
        }
        (None, _) => format!("{id} was withdrawn, so it needs no answer"),
    };
    Err(Code::AlreadyDecided.because(message).with("state", escalation.state))
}

pub(crate) fn record_withdrawal(Escalation { question, .. }: &Escalation, cx: Cx) {
    let (from, escalation_id) = (&question.from_agent, question.escalation_id);
    cx.record_private(from, vec![from.clone()], Event::EscalationWithdrawn { escalation_id });
}

/// Replies once the question's task, if it has one, waits for it no longer.
fn free_task(Escalation { question, .. }: &Escalation, answer: Option<Answer>, cx: Cx) -> Decided {
    let escalation_id = question.escalation_id;
    let Some(id) = question.task_id.clone() else { return reply(escalation_id).into() };
    cx.ask(Caller::new(ServiceName::Escalation.speaker()), &Unblock { id, escalation_id, answer });
    cx.record_private(
        &cx.me().clone(),
        Vec::new(),
        Event::EscalationClosing { ticket: cx.ticket.to_owned(), escalation_id },
    );
    Ok(Outcome::Pending)
}

impl Desk {
    pub(crate) fn choose(&self, Decide { id, label, note }: &Decide, cx: Cx) -> Decided {
        let escalation = self.find(id, &cx.finished)?;
        still_open(&escalation)?;
        let (question, wanted) = (&escalation.question, label.trim().to_lowercase());
        let option =
            question.options.iter().find(|option| option.label.trim().to_lowercase() == wanted).ok_or_else(|| {
                Refusal::invalid(
                    "label",
                    format!(
                        "{:?} is not an option; choose one of {}",
                        shorten(label, 60),
                        question.labels().join(", ")
                    ),
                )
            })?;
        let (escalation_id, asker, me) = (question.escalation_id, &question.from_agent, cx.me().clone());
        let decision = Decision {
            label: option.label.clone(),
            note: note.clone(),
            decided_by: me.clone(),
            decided_at: cx.now.wall,
        };
        cx.record_private(
            &me,
            vec![asker.clone()],
            Event::EscalationDecided { escalation_id, decision: decision.clone() },
        );

        let asked = clip(&question.situation.summary, QUOTED_BYTES);
        let mut payload = Payload {
            summary: Some(format!("The Chief chose {:?}: {asked}", option.label)),
            details: note.clone(),
            ..Payload::default()
        };
        payload
            .other
            .extend([("escalation_id".to_owned(), json!(escalation_id)), ("decision".to_owned(), json!(decision))]);
        let (message_id, from) = (Uuid::new_v5(&escalation_id, b"decision"), ServiceName::Escalation.speaker());
        let message =
            EngSystemMessage::new(message_id, cx.now.wall, from, asker.clone(), MessageType::StatusUpdate, payload);
        cx.tell(ServiceName::Mail, Tell::Deliver(Box::new(message)));

        let [label, description] = [&option.label, &option.description].map(|text| clip(text, QUOTED_BYTES));
        let note = note.as_ref().map(|note| clip(note, limits::QUOTED_BYTES));
        free_task(&escalation, Some(Answer { escalation_id, question: asked, label, description, note }), cx)
    }

    pub(crate) fn withdraw(&self, id: &str, cx: Cx) -> Decided {
        let escalation = self.visible(id, &cx)?;
        still_open(&escalation)?;
        record_withdrawal(&escalation, cx);
        free_task(&escalation, None, cx)
    }

    pub(crate) fn await_decision(&self, id: &str, cx: Cx) -> Decided {
        let Escalation { state, question, .. } = self.visible(id, &cx)?;
        let undecided =
            |why: &str| Code::Undecided.because(format!("{} {why}", question.short_id())).with("state", state);
        match state {
            EscalationState::Decided => reply(question.escalation_id).into(),
            EscalationState::Withdrawn => {
                Err(undecided("was withdrawn and will not be decided; ask again if it still matters"))
            }
            EscalationState::Open => cx.wait_or(question.escalation_id, || {
                Reply::refusal(undecided(
                    "is not decided yet, and that is not a yes; do other work, or wait with --wait",
                ))
            }),
        }
    }
}
