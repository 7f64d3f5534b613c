//! The verbs by which a caller gives the crew a task, answers its questions, reads it and cancels it.
//!
//! The task itself belongs to the `delegation` service. So a request that changes it is forwarded there, and stays
//! pending until `delegation` replies.

use crewbus_protocol::{
    Code, Name, Refusal, TaskId, Verb,
    a2a::{Event, InboundStatus, InboundTask, InboundTaskReply, PendingRequest, Send, SetPush, Show, Stage, Turn},
    delegation, limits, sanitize_line, shorten, truncate_to_json_bytes,
};
use crewbus_replica::{ArchiveIndex, Context, Outcome, Reply};

use super::{A2aAdapter, archive_keys, record_for_caller, require_unfinished};

const MAX_OPEN_TASKS: usize = 10_000;
const MAX_OPEN_TASKS_PER_CALLER: usize = 1_000;
const MAX_PUSH_CONFIGS_PER_TASK: usize = 10;
const MAX_TITLE_CHARS: usize = 120;

impl A2aAdapter {
    pub(super) fn send(&self, send: &Send, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let caller = cx.caller_name();

        // A message that is repeated gets the task that it got the first time.
        if let Some(id) = cx.archive.get(&archive_keys::message(caller, &send.message_id))? {
            return task_reply(&id).into();
        }
        if self.is_message_pending(caller, &send.message_id) {
            return Err(Code::Unavailable.because("this message is still being processed; send it again shortly"));
        }

        let turn = Turn {
            message_id: send.message_id.clone(),
            is_from_caller: true,
            text: truncate_to_json_bytes(&send.text, limits::MAX_TASK_TEXT_BYTES),
        };
        let pending = PendingRequest {
            caller: caller.clone(),
            context_id: send.context_id.clone().unwrap_or_else(|| cx.new_id(cx.request_key).to_string()),
            turn: Some(turn),
            push: send.push.clone(),
        };
        match &send.task_id {
            Some(id) => self.answer_question(id, send, pending, cx),
            None => self.add_task(send, pending, cx),
        }
    }

    fn pending_requests_of(&self, caller: &Name) -> impl Iterator<Item = &PendingRequest> {
        self.pending.values().filter(move |request| request.caller == *caller)
    }

    fn is_message_pending(&self, caller: &Name, message_id: &str) -> bool {
        let mut turns = self.pending_requests_of(caller).filter_map(|request| request.turn.as_ref());
        turns.any(|turn| turn.message_id == message_id)
    }

    /// Makes a task of a message. The first line is its title, and the whole message is its context.
    fn add_task(&self, send: &Send, pending: PendingRequest, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if let Some(to) = &send.to
            && !self.exposed.contains(to)
        {
            return Err(Code::UnknownAgent.because(format!("there is no agent {to} here")));
        }
        self.require_room_for_task(&pending.caller)?;
        let Some(first_line) = send.text.lines().map(str::trim).find(|line| !line.is_empty()) else {
            return Err(Refusal::invalid("text", "it is blank"));
        };

        let title = shorten(&sanitize_line(first_line), MAX_TITLE_CHARS);
        let context = if send.text.trim() == title { None } else { Some(send.text.clone()) };
        let add = delegation::Add { title, context, to: send.to.clone(), ..delegation::Add::default() };
        forward_to_delegation(&add, pending, cx)
    }

    fn require_room_for_task(&self, caller: &Name) -> Result<(), Refusal> {
        let open_count = self.inbound_tasks.values().filter(|task| task.caller == *caller).count();
        let pending_count = self.pending_requests_of(caller).count();
        if open_count + pending_count >= MAX_OPEN_TASKS_PER_CALLER || self.inbound_tasks.len() >= MAX_OPEN_TASKS {
            return Err(Code::TooLarge.because(format!(
                "a caller may have {MAX_OPEN_TASKS_PER_CALLER} open tasks, and all callers together {MAX_OPEN_TASKS}; \
                 wait for some to end"
            )));
        }
        Ok(())
    }

    /// Takes a message as the answer to the question that the task has asked.
    fn answer_question(
        &self,
        id: &TaskId,
        send: &Send,
        pending: PendingRequest,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let task = self.find_visible_task(id, cx)?;
        require_unfinished(&task)?;
        if send.context_id.as_ref().is_some_and(|context_id| *context_id != task.context_id) {
            return Err(Refusal::invalid("contextId", format!("{id} is in another context")));
        }
        if task.stage() != Stage::InputRequired {
            let message = format!("{id} is not waiting for input; to start a new task, leave taskId out");
            return Err(Code::AlreadyDecided.because(message));
        }
        if let Some(push) = &send.push {
            require_room_for_push_config(&task, &push.id)?;
        }

        let answer = delegation::AnswerQuestion { id: task.id, answer: send.text.clone(), fence: None };
        forward_to_delegation(&answer, pending, cx)
    }

    pub(super) fn cancel(&self, id: &TaskId, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let task = self.find_visible_task(id, cx)?;
        require_unfinished(&task)?;

        let cancel = delegation::Cancel {
            id: task.id,
            reason: Some("its caller asked".to_owned()),
            dependents: false,
            fence: None,
        };
        let pending = PendingRequest { caller: task.caller, context_id: task.context_id, turn: None, push: None };
        forward_to_delegation(&cancel, pending, cx)
    }

    /// Answers a pending request, now that `delegation` has accepted or refused it.
    pub(super) fn on_delegation_reply(&self, request_key: String, reply: &str, cx: &mut Context<Self>) {
        let Some(request) = self.pending.get(&request_key) else { return };

        // Every verb that is forwarded has the same type of reply as `Show`.
        let event = match delegation::Show::decode_reply(reply.as_bytes()) {
            Ok(reply) => {
                let task = reply.task;
                let is_current = self.is_reply_current(&task.id, request, &cx.archive);
                let status = is_current.then(|| InboundStatus::from_task(&task));
                cx.answer_pending(&request_key, task_reply(&task.id));
                Event::InboundRequestSettled { request_key, task_id: Some(task.id), status }
            }
            Err(refusal) => {
                cx.answer_pending(&request_key, Reply::refusal(refusal));
                Event::InboundRequestSettled { request_key, task_id: None, status: None }
            }
        };
        record_for_caller(&request.caller, event, cx);
    }

    /// Whether the task's status in `delegation`'s reply is still the newest. The jobs may have recorded a later one
    /// while the reply was on its way.
    fn is_reply_current(&self, id: &TaskId, request: &PendingRequest, archive: &ArchiveIndex) -> bool {
        let Ok(task) = self.find_task(id, archive) else {
            // The request has added this task.
            return true;
        };
        let is_cancellation = request.turn.is_none();
        if is_cancellation { !task.stage().is_final() } else { task.stage() == Stage::InputRequired }
    }

    pub(super) fn set_push(&self, request: &SetPush, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let SetPush { task_id, id, sealed } = request;
        let task = self.find_visible_task(task_id, cx)?;
        if sealed.is_some() {
            require_unfinished(&task)?;
            require_room_for_push_config(&task, id)?;
        }

        // An archived task has no push configurations left to remove.
        if self.inbound_tasks.contains_key(task_id) {
            let event = Event::PushConfigSet { task_id: task_id.clone(), id: id.clone(), sealed: sealed.clone() };
            record_for_caller(&task.caller, event, cx);
        }
        task_reply(task_id).into()
    }

    pub(super) fn show(&self, request: &Show, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let task = self.find_visible_task(&request.id, cx)?;
        let is_unchanged = request.revision == Some(task.latest().revision);
        if is_unchanged && !task.stage().is_final() {
            return cx.wait_or_reply(&request.id, || task_reply(&request.id));
        }
        Reply::success(&InboundTaskReply { task }).into()
    }
}

/// Replies with the task as it is after this decision.
fn task_reply(id: &TaskId) -> Reply<A2aAdapter> {
    let id = id.clone();
    Reply::from_state(move |adapter: &A2aAdapter, archive| {
        Ok(InboundTaskReply { task: adapter.find_task(&id, archive)? })
    })
}

fn forward_to_delegation(
    request: &impl Verb,
    pending: PendingRequest,
    cx: &mut Context<A2aAdapter>,
) -> Result<Outcome<A2aAdapter>, Refusal> {
    cx.forward(cx.proxied_caller(), request);

    let caller = pending.caller.clone();
    let event = Event::InboundRequestPending { request_key: cx.request_key.to_owned(), request: pending };
    record_for_caller(&caller, event, cx);
    Ok(Outcome::Pending)
}

/// There is always room to replace a configuration that has the same id.
fn require_room_for_push_config(task: &InboundTask, push_id: &str) -> Result<(), Refusal> {
    let other_count = task.pushes.iter().filter(|push| push.id != push_id).count();
    if other_count >= MAX_PUSH_CONFIGS_PER_TASK {
        let message = format!("a task has at most {MAX_PUSH_CONFIGS_PER_TASK} push addresses; delete one");
        return Err(Code::TooLarge.because(message));
    }
    Ok(())
}
