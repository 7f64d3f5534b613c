//! What deciding and withdrawing share: unblocking the askers' tasks, and holding the reply back until other services
//! have answered. Each request that is forwarded to one of them is a step.

use crewbus_protocol::{
    Code, Refusal, ServiceName,
    delegation::Unblock,
    error::check_reply,
    escalation::{Asker, Escalation, EscalationState, Event},
    service_message::Caller,
    task::ChiefAnswer,
};
use crewbus_replica::{Context, Outcome};
use uuid::Uuid;

use crate::{
    queries::{escalation_reply, escalation_reply_with_problems},
    state::EscalationService,
};

pub(crate) fn require_open(escalation: &Escalation) -> Result<(), Refusal> {
    if escalation.state == EscalationState::Open {
        return Ok(());
    }
    let id = escalation.question.short_id();
    let message = match &escalation.decision {
        Some(decision) => {
            format!("{id} was already decided as {:?}; a change of mind needs a new question", decision.label)
        }
        None => format!("{id} was withdrawn, so it needs no answer"),
    };
    Err(Code::AlreadyDecided.because(message).with_detail("state", escalation.state))
}

/// Asks `delegation` to unblock the task of each asker that has one. Returns the number of those steps.
pub(crate) fn unblock_tasks(
    askers: &[Asker],
    answer: Option<&ChiefAnswer>,
    cx: &mut Context<EscalationService>,
) -> usize {
    let mut steps = 0;
    for asker in askers {
        if let Some(task_id) = &asker.task_id {
            let unblock = Unblock { id: task_id.clone(), escalation_id: asker.escalation_id, answer: answer.cloned() };
            cx.forward(Caller::new(ServiceName::Escalation.sender_name()), &unblock);
            steps += 1;
        }
    }
    steps
}

/// Replies with the escalation once this many steps have finished.
pub(crate) fn reply_after_steps(
    escalation_id: Uuid,
    steps: usize,
    cx: &mut Context<EscalationService>,
) -> Outcome<EscalationService> {
    if steps == 0 {
        return Outcome::Reply(escalation_reply(escalation_id));
    }
    let caller = cx.caller_name().clone();
    let event = Event::EscalationClosing { request_key: cx.request_key.to_owned(), escalation_id, steps };
    cx.record_private(&caller, Vec::new(), event);
    Outcome::Pending
}

impl EscalationService {
    /// A refused step does not undo the decision. It is listed in the reply as a problem.
    pub(crate) fn finish_closing_step(&self, request_key: String, step_reply: &str, cx: &mut Context<Self>) {
        let Some(closing) = self.closing.get(&request_key) else { return };
        let caller = cx.caller_name().clone();
        let problem = check_reply(step_reply.as_bytes()).err().map(|refusal| refusal.message);
        let event = Event::EscalationStepFinished { request_key: request_key.clone(), problem: problem.clone() };
        cx.record_private(&caller, Vec::new(), event);

        // That event has not been applied yet, so `closing` still counts this step and lacks its problem.
        if closing.steps_left == 1 {
            let mut problems = closing.problems.clone();
            if let Some(problem) = problem {
                problems.push(problem);
            }
            cx.answer_pending(&request_key, escalation_reply_with_problems(closing.escalation_id, problems));
            cx.record_private(&caller, Vec::new(), Event::EscalationSettled { request_key });
        }
    }
}
