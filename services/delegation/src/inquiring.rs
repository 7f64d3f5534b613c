//! A holder's question to whoever delegated its task. It settles what was meant, and carries none of the Chief's authority.

use crewbus_protocol::{
    Code, Refusal, Role,
    delegation::{Ask, Event, Respond},
    encoded_len, limits,
    mail::MessageType,
    task::Outcome,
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
    pub(crate) fn inquire(&self, Ask { id, fence, question }: &Ask, cx: Cx) -> Decided {
        let (entry, me) = (self.own_claim(id, Some(*fence), &cx)?, cx.me().clone());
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
        end_attempt(entry, Ending::new(Outcome::Blocked, format!("it waits for {}'s reply", task.delegator)), cx);
        task_reply(id)
    }

    pub(crate) fn respond(&self, Respond { id, answer }: &Respond, cx: Cx) -> Decided {
        let task = &self.unfinished(id, &cx.finished, Code::TaskFinished)?.task;
        if task.delegator != *cx.me() && !cx.has_role(Role::Chief) {
            return Err(Code::Forbidden.because(format!("only {} or the Chief may reply for {id}", task.delegator)));
        }
        if task.open_inquiry().is_none() {
            return Err(Code::AlreadyDecided.because(format!("{id} has no open question")));
        }
        if encoded_len(answer) > limits::QUOTED_BYTES {
            return Err(Refusal::invalid("answer", format!("keep it within {} bytes", limits::QUOTED_BYTES)));
        }
        cx.record(Event::TaskReplied { task_id: id.clone(), by: cx.me().clone(), answer: answer.clone() });
        task_reply(id)
    }
}
