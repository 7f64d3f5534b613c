//! A holder's question to the delegator of its task. The answer clarifies what the task means. Unlike the decision of
//! an escalation, it does not carry the Chief's authority.

use crewbus_protocol::{
    Code, Refusal, Role,
    delegation::{AnswerQuestion, AskDelegator, Event},
    json_encoded_len, limits,
    mail::MessageType,
    task::AttemptOutcome,
};

use super::end::{Ending, end_attempt};
use crate::{
    Context, Decided,
    common::{delegator::notify_delegator, replies::task_reply},
    state::Tasks,
};

/// A question uses no attempt, so nothing else would stop an agent that asks for ever.
const MAX_QUESTIONS_PER_TASK: usize = 10;

impl Tasks {
    pub(crate) fn ask_delegator(&self, request: &AskDelegator, cx: &mut Context) -> Decided {
        let AskDelegator { id, fence, question } = request;
        let entry = self.require_claim(id, Some(*fence), cx)?;
        let task = &entry.task;
        let caller = cx.caller_name().clone();
        if task.delegator == caller || task.delegator.is_service() {
            return Err(Code::Forbidden.because(format!("nobody else delegated {id}; ask with `crewbus escalate`")));
        }
        if task.inquiries.len() >= MAX_QUESTIONS_PER_TASK {
            let message = format!("{id} has had its {MAX_QUESTIONS_PER_TASK} questions; ask with `crewbus escalate`");
            return Err(Code::TooLarge.because(message));
        }

        let what_happened = format!("has a question from {caller}, which `crewbus task reply {id} TEXT` answers");
        notify_delegator(task, MessageType::BlockerDetected, &what_happened, question, cx);
        cx.record(Event::TaskAsked { task_id: id.clone(), by: caller, question: question.clone() });
        let reason = format!("it waits for {}'s reply", task.delegator);
        end_attempt(entry, Ending::new(AttemptOutcome::Blocked, reason), cx);
        task_reply(id)
    }

    pub(crate) fn answer_question(&self, request: &AnswerQuestion, cx: &mut Context) -> Decided {
        let AnswerQuestion { id, answer } = request;
        let task = &self.require_unfinished(id, &cx.archive, Code::TaskFinished)?.task;
        if task.delegator != *cx.caller_name() && !cx.caller_has_role(Role::Chief) {
            return Err(Code::Forbidden.because(format!("only {} or the Chief may reply for {id}", task.delegator)));
        }
        if task.open_inquiry().is_none() {
            return Err(Code::AlreadyDecided.because(format!("{id} has no open question")));
        }
        if json_encoded_len(answer) > limits::MAX_TASK_TEXT_BYTES {
            return Err(Refusal::invalid("answer", format!("keep it within {} bytes", limits::MAX_TASK_TEXT_BYTES)));
        }

        cx.record(Event::TaskReplied { task_id: id.clone(), by: cx.caller_name().clone(), answer: answer.clone() });
        task_reply(id)
    }
}
