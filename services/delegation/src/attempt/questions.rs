//! A holder's question to the delegator of its task. The answer clarifies what the task means. Unlike the decision of
//! an escalation, it does not carry the Chief's authority.
//!
//! The words of a submission that waits for a person can be answered in the same way.

use crewbus_protocol::{
    Code, Refusal, Role,
    delegation::{AnswerQuestion, AskDelegator, Event},
    json_encoded_len, limits,
    mail::MessageType,
    task::AttemptOutcome,
    text_tail,
};

use super::end::{Ending, end_attempt};
use crate::{
    Context, Decided,
    common::{delegator::notify_delegator, permissions::require_seen_attempt, replies::task_reply},
    state::{Entry, Tasks},
};

/// A question uses no attempt, so nothing else would stop an agent that asks for ever.
const MAX_QUESTIONS_PER_TASK: usize = 10;

impl Tasks {
    pub(crate) fn ask_delegator(&self, request: &AskDelegator, cx: &mut Context) -> Decided {
        let AskDelegator { id, fence, question, commit } = request;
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
        end_attempt(entry, Ending::new(AttemptOutcome::Blocked, reason).with_commit(commit.clone()), cx);
        task_reply(id)
    }

    pub(crate) fn answer_question(&self, request: &AnswerQuestion, cx: &mut Context) -> Decided {
        let AnswerQuestion { id, answer, fence } = request;
        let entry = self.require_unfinished(id, &cx.archive, Code::TaskFinished)?;
        let task = &entry.task;
        require_seen_attempt(task, *fence)?;
        if task.delegator != *cx.caller_name() && !cx.caller_has_role(Role::Chief) {
            return Err(Code::Forbidden.because(format!("only {} or the Chief may reply for {id}", task.delegator)));
        }
        if task.open_inquiry().is_none() && entry.review_reason().is_none() {
            return Err(Code::AlreadyDecided.because(format!("{id} has no open question")));
        }
        if answer.trim().is_empty() {
            return Err(Refusal::invalid("answer", "it is empty; say what the agent should do"));
        }
        if json_encoded_len(answer) > limits::MAX_TASK_TEXT_BYTES {
            return Err(Refusal::invalid("answer", format!("keep it within {} bytes", limits::MAX_TASK_TEXT_BYTES)));
        }

        record_answer(entry, answer.clone(), cx)?;
        task_reply(id)
    }
}

/// Answers the task's open question, or else the words of its held submission, which then goes back to a worker.
pub(crate) fn record_answer(entry: &Entry, answer: String, cx: &mut Context) -> Result<(), Refusal> {
    let task = &entry.task;
    let task_id = task.id.clone();
    if let Some(reason) = entry.review_reason()
        && let Some(author) = &task.holder
    {
        if task.inquiries.len() >= MAX_QUESTIONS_PER_TASK {
            let message = format!("{task_id} has had its {MAX_QUESTIONS_PER_TASK} answers; give a verdict instead");
            return Err(Code::TooLarge.because(message));
        }
        let words = task.summary.as_deref().unwrap_or(reason);
        let question = text_tail(words, limits::MAX_SHORT_TEXT_CHARS).to_owned();
        cx.record_for(author, Event::TaskAsked { task_id: task_id.clone(), by: author.clone(), question });
        end_attempt(entry, Ending::new(AttemptOutcome::Blocked, format!("{} has replied", cx.caller_name())), cx);
    }
    cx.record(Event::TaskReplied { task_id, by: cx.caller_name().clone(), answer });
    Ok(())
}
