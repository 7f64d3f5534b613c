//! A caller's message, from its arrival to the end of its task.

use crewbus_protocol::{
    Code, Name, Refusal, TaskId, Timestamp, Verb,
    a2a::{
        Acknowledged, Event, InboundStatus, InboundTask, InboundTaskReply, MarkPushed, PendingRequest, PushConfig,
        Send, SetPush, Show, Stage, StatusChange, Turn, UpdateStatus,
    },
    delegation::{self, TaskReply},
    error::read_reply,
    limits, sanitize_line, shorten, truncate_to_json_bytes,
};
use crewbus_replica::{ArchiveIndex, Outcome, Reply, Service};

use super::{Bridge, Cx, Decided, Fx, listing};

const OPEN: usize = 10_000;
const OPEN_FOR_ONE: usize = 1_000;
const PUSHES: usize = 10;
/// A stream or a push that falls further behind than this misses the oldest.
const CHANGES: usize = 16;
const TITLE_CHARS: usize = 120;

fn message_key(caller: &Name, message_id: &str) -> String {
    format!("message {caller}\t{message_id}")
}

fn not_found(id: &TaskId) -> Refusal {
    Code::NotFound.because(format!("you have no task {id}"))
}

fn reply(id: &TaskId) -> Reply<Bridge> {
    let id = id.clone();
    Reply::from_state(move |bridge: &Bridge, finished| Ok(InboundTaskReply { task: bridge.find(&id, finished)? }))
}

pub fn advance(hire: &mut InboundTask, standing: &InboundStatus, at: Timestamp) {
    let revision = hire.changes.last().map_or(1, |change| change.revision + 1);
    if standing.stage == Stage::InputRequired {
        let (message_id, text) = (format!("{}-{revision}", hire.id), standing.text.clone().unwrap_or_default());
        hire.turns.push(Turn { message_id, is_from_caller: false, text });
    }
    hire.changes.drain(..(hire.changes.len() + 1).saturating_sub(CHANGES));
    hire.changes.push(StatusChange { revision, at, status: standing.clone() });
}

/// The first address hears of what happens from now on.
pub fn set_push(hire: &mut InboundTask, id: &str, sealed: Option<&String>) {
    if hire.pushes.is_empty() {
        hire.pushed = hire.changes.last().map_or(0, |change| change.revision);
    }
    hire.pushes.retain(|push| push.id != id);
    hire.pushes.extend(sealed.map(|sealed| PushConfig { id: id.to_owned(), sealed: sealed.clone() }));
}

fn require_open(hire: &InboundTask) -> Result<(), Refusal> {
    match hire.stage() {
        stage if stage.is_final() => Err(Code::TaskFinished.because(format!("{} is {stage}", hire.id))),
        _ => Ok(()),
    }
}

fn require_room(hire: &InboundTask, push_id: &str) -> Result<(), Refusal> {
    match hire.pushes.iter().filter(|push| push.id != push_id).count() < PUSHES {
        true => Ok(()),
        false => Err(Code::TooLarge.because(format!("a task has at most {PUSHES} push addresses; delete one"))),
    }
}

fn record(caller: &Name, event: Event, cx: Cx) {
    cx.record_private(caller, vec![caller.clone()], event);
}

fn pass_on(request: &impl Verb, asking: PendingRequest, cx: Cx) -> Decided {
    cx.forward(cx.proxied_caller(), request);
    record(
        &asking.caller.clone(),
        Event::InboundRequestPending { request_key: cx.request_key.to_owned(), request: asking },
        cx,
    );
    Ok(Outcome::Pending)
}

impl Bridge {
    pub(super) fn find(&self, id: &TaskId, finished: &ArchiveIndex) -> Result<InboundTask, Refusal> {
        match self.hires.get(id) {
            Some(hire) => Ok(hire.clone()),
            None => finished.get(&format!("hire {id}"))?.ok_or_else(|| not_found(id)),
        }
    }

    /// Another's task is refused as one that does not exist.
    fn own(&self, id: &TaskId, cx: &Cx) -> Result<InboundTask, Refusal> {
        let is_own =
            |hire: &InboundTask| hire.caller == *cx.caller_name() || *cx.caller_name() == Self::NAME.sender_name();
        Some(self.find(id, &cx.archive)?).filter(is_own).ok_or_else(|| not_found(id))
    }

    pub(super) fn send(&self, send: &Send, cx: Cx) -> Decided {
        let (me, message_id) = (cx.caller_name().clone(), send.message_id.clone());
        if let Some(id) = cx.archive.get(&message_key(&me, &message_id))? {
            return reply(&id).into();
        }
        let own_pending = || self.pending.values().filter(|asking| asking.caller == me);
        if own_pending().flat_map(|asking| &asking.turn).any(|turn| turn.message_id == message_id) {
            return Err(Code::Unavailable.because("this message is being taken in; send it again"));
        }
        let turn = Some(Turn {
            message_id,
            is_from_caller: true,
            text: truncate_to_json_bytes(&send.text, limits::MAX_TASK_TEXT_BYTES),
        });
        let context_id = send.context_id.clone().unwrap_or_else(|| cx.new_id(cx.request_key).to_string());
        let asking = PendingRequest { caller: me.clone(), context_id, turn, push: send.push.clone() };
        if let Some(id) = &send.task_id {
            return self.answer(&self.own(id, &cx)?, send, asking, cx);
        }
        if let Some(to) = send.to.as_ref().filter(|to| !self.exposed.contains(to)) {
            return Err(Code::UnknownAgent.because(format!("there is no agent {to} here")));
        }
        let own = self.hires.values().filter(|hire| hire.caller == me).count() + own_pending().count();
        if own >= OPEN_FOR_ONE || self.hires.len() >= OPEN {
            let message = format!("a caller has at most {OPEN_FOR_ONE} open tasks, and all together {OPEN}; wait");
            return Err(Code::TooLarge.because(message));
        }
        let first = send.text.lines().map(str::trim).find(|text| !text.is_empty());
        let title = shorten(&sanitize_line(first.ok_or_else(|| Refusal::invalid("text", "it is blank"))?), TITLE_CHARS);
        let context = Some(send.text.clone()).filter(|text| text.trim() != title);
        pass_on(&delegation::Add { title, context, to: send.to.clone(), ..delegation::Add::default() }, asking, cx)
    }

    fn answer(&self, hire: &InboundTask, send: &Send, asking: PendingRequest, cx: Cx) -> Decided {
        let id = hire.id.clone();
        require_open(hire)?;
        if send.context_id.as_ref().is_some_and(|context| *context != hire.context_id) {
            return Err(Refusal::invalid("contextId", format!("{id} is in another context")));
        }
        if hire.stage() != Stage::InputRequired {
            return Err(
                Code::AlreadyDecided.because(format!("{id} asks for no input; leave taskId out for a new task"))
            );
        }
        send.push.iter().try_for_each(|push| require_room(hire, &push.id))?;
        pass_on(&delegation::AnswerQuestion { id, answer: send.text.clone() }, asking, cx)
    }

    pub(super) fn cancel(&self, id: &TaskId, cx: Cx) -> Decided {
        let hire = self.own(id, &cx)?;
        require_open(&hire)?;
        let cancel = delegation::Cancel { id: hire.id, reason: Some("its caller asked".to_owned()), dependents: false };
        pass_on(
            &cancel,
            PendingRequest { caller: hire.caller, context_id: hire.context_id, turn: None, push: None },
            cx,
        )
    }

    /// Delegation has answered.
    pub(super) fn settle(&self, ticket: String, answer: &str, cx: Cx) {
        let Some(PendingRequest { caller, turn, .. }) = self.pending.get(&ticket) else { return };
        let answer = read_reply::<TaskReply>(answer.as_bytes()).map(|reply| reply.task);
        let standing = answer.as_ref().ok().and_then(|task| {
            // A note may have come first, and then it is the newer.
            let is_news = match self.find(&task.id, &cx.archive).map(|hire| hire.stage()) {
                Ok(stage) => !stage.is_final() && (turn.is_none() || stage == Stage::InputRequired),
                Err(_) => true,
            };
            is_news.then(|| InboundStatus::from_task(task))
        });
        let task_id = answer.map(|task| task.id);
        cx.answer_pending(&ticket, task_id.as_ref().map_or_else(|refusal| Reply::refusal(refusal.clone()), reply));
        record(
            caller,
            Event::InboundRequestSettled { request_key: ticket, task_id: task_id.ok(), status: standing },
            cx,
        );
    }

    pub(super) fn set_push(&self, SetPush { task_id, id, sealed }: &SetPush, cx: Cx) -> Decided {
        let hire = self.own(task_id, &cx)?;
        if sealed.is_some() {
            require_open(&hire)?;
            require_room(&hire, id)?;
        }
        if self.hires.contains_key(task_id) {
            let event = Event::PushConfigSet { task_id: task_id.clone(), id: id.clone(), sealed: sealed.clone() };
            record(&hire.caller, event, cx);
        }
        reply(task_id).into()
    }

    pub(super) fn show(&self, Show { id, revision }: &Show, cx: Cx) -> Decided {
        let hire = self.own(id, &cx)?;
        match *revision == Some(hire.latest().revision) && !hire.stage().is_final() {
            true => cx.wait_or_reply(id, || reply(id)),
            false => Reply::success(&InboundTaskReply { task: hire }).into(),
        }
    }

    pub(super) fn note(&self, UpdateStatus { id, revision, status: standing }: &UpdateStatus, cx: Cx) -> Decided {
        let hire = self.own(id, &cx)?;
        require_open(&hire)?;
        if hire.latest().revision != *revision {
            return Err(Code::StaleRevision.because(format!("{id} has changed; look again")));
        }
        record(&hire.caller, Event::InboundStatusChanged { task_id: id.clone(), status: standing.clone() }, cx);
        Reply::success(&Acknowledged {}).into()
    }

    pub(super) fn pushed(&self, MarkPushed { id, revision }: &MarkPushed, cx: Cx) -> Decided {
        if let Some(hire) = self.hires.get(id).filter(|hire| hire.pushed < *revision) {
            record(&hire.caller, Event::InboundChangesPushed { task_id: id.clone(), revision: *revision }, cx);
        }
        Reply::success(&Acknowledged {}).into()
    }

    pub(super) fn take_in(
        &mut self,
        id: &TaskId,
        asking: PendingRequest,
        standing: Option<&InboundStatus>,
        at: Timestamp,
        fx: Fx,
    ) {
        let PendingRequest { caller, context_id, turn, push } = asking;
        turn.iter().for_each(|turn| fx.archive(message_key(&caller, &turn.message_id), id));
        if standing.is_some() && !self.hires.contains_key(id) {
            let (changes, turns, pushes) = Default::default();
            let hire = InboundTask { id: id.clone(), caller, context_id, changes, turns, pushes, pushed: 0 };
            self.hires.insert(id.clone(), hire);
        }
        self.change(id, fx, |hire| {
            hire.turns.extend(turn);
            push.iter().for_each(|push| set_push(hire, &push.id, Some(&push.sealed)));
            standing.into_iter().for_each(|standing| advance(hire, standing, at));
        });
    }

    pub(super) fn change(&mut self, id: &TaskId, fx: Fx, change: impl FnOnce(&mut InboundTask)) {
        let Some(hire) = self.hires.get_mut(id) else { return };
        change(hire);
        fx.wake_waiters(id.to_string());
        if hire.stage().is_final() && !hire.needs_push() {
            hire.pushes.clear();
            listing::file(hire, fx);
            fx.archive(format!("hire {id}"), hire);
            self.hires.remove(id);
        }
    }
}
