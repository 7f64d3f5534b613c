//! A holder's question to whoever delegated its task. It settles what was meant, and carries none of the Chief's authority.

use crewbus_protocol::{
    Code, Refusal, Role,
    delegation::{AnswerQuestion, AskDelegator, Event},
    json_encoded_len, limits,
    mail::MessageType,
    task::AttemptOutcome,
};

use crate::{
    Cx, Decided, Tasks,
    attempts::{Ending, end_attempt},
    delegating::report,
    views::task_reply,
};

/// Of one task. A question uses no attempt, so nothing else would stop one that asks for ever.
const INQUIRIES: usize = 10;

impl Tasks {
    pub(crate) fn inquire(&self, AskDelegator { id, fence, question }: &AskDelegator, cx: Cx) -> Decided {
        let (entry, me) = (self.own_claim(id, Some(*fence), &cx)?, cx.caller_name().clone());
        let task = &entry.task;
        if task.delegator == me || task.delegator.is_service() {
            return Err(Code::Forbidden.because(format!("nobody else delegated {id}; ask with `crewbus escalate`")));
        }
        if task.inquiries.len() >= INQUIRIES {
            let message = format!("{id} has had its {INQUIRIES} questions; ask with `crewbus escalate`");
            return Err(Code::TooLarge.because(message));
        }
        let what = format!("has a question from {me}, which `crewbus task reply {id} TEXT` answers");
        report(task, MessageType::BlockerDetected, &what, question, cx);
        cx.record(Event::TaskAsked { task_id: id.clone(), by: me, question: question.clone() });
        end_attempt(
            entry,
            Ending::new(AttemptOutcome::Blocked, format!("it waits for {}'s reply", task.delegator)),
            cx,
        );
        task_reply(id)
    }

    pub(crate) fn respond(&self, AnswerQuestion { id, answer }: &AnswerQuestion, cx: Cx) -> Decided {
        let task = &self.unfinished(id, &cx.archive, Code::TaskFinished)?.task;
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
