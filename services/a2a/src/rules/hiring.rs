//! A caller's message, from its arrival to the end of its task.

use crewbus_protocol::{
    Code, Name, Refusal, TaskId, Timestamp, Verb,
    a2a::{
        Asking, Change, Event, Hire, HireReply, Note, Noted, Push, Pushed, Send, SetPush, Show, Stage, Standing, Turn,
    },
    clip,
    delegation::{self, TaskReply},
    error::read_reply,
    limits, line, shorten,
};
use crewbus_replica::{Finished, Outcome, Reply, Service};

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
    Reply::after(move |bridge: &Bridge, finished| Ok(HireReply { hire: bridge.find(&id, finished)? }))
}

pub fn advance(hire: &mut Hire, standing: &Standing, at: Timestamp) {
    let revision = hire.changes.last().map_or(1, |change| change.revision + 1);
    if standing.stage == Stage::InputRequired {
        let (message_id, text) = (format!("{}-{revision}", hire.id), standing.text.clone().unwrap_or_default());
        hire.turns.push(Turn { message_id, is_callers: false, text });
    }
    hire.changes.drain(..(hire.changes.len() + 1).saturating_sub(CHANGES));
    hire.changes.push(Change { revision, at, standing: standing.clone() });
}

/// The first address hears of what happens from now on.
pub fn set_push(hire: &mut Hire, id: &str, sealed: Option<&String>) {
    if hire.pushes.is_empty() {
        hire.pushed = hire.changes.last().map_or(0, |change| change.revision);
    }
    hire.pushes.retain(|push| push.id != id);
    hire.pushes.extend(sealed.map(|sealed| Push { id: id.to_owned(), sealed: sealed.clone() }));
}

fn require_open(hire: &Hire) -> Result<(), Refusal> {
    match hire.stage() {
        stage if stage.is_final() => Err(Code::TaskFinished.because(format!("{} is {stage}", hire.id))),
        _ => Ok(()),
    }
}

fn require_room(hire: &Hire, push_id: &str) -> Result<(), Refusal> {
    match hire.pushes.iter().filter(|push| push.id != push_id).count() < PUSHES {
        true => Ok(()),
        false => Err(Code::TooLarge.because(format!("a task has at most {PUSHES} push addresses; delete one"))),
    }
}

fn record(caller: &Name, event: Event, cx: Cx) {
    cx.record_private(caller, vec![caller.clone()], event);
}

fn pass_on(request: &impl Verb, asking: Asking, cx: Cx) -> Decided {
    cx.ask(cx.on_behalf(), request);
    record(&asking.caller.clone(), Event::HirePending { ticket: cx.ticket.to_owned(), asking }, cx);
    Ok(Outcome::Pending)
}

impl Bridge {
    pub(super) fn find(&self, id: &TaskId, finished: &Finished) -> Result<Hire, Refusal> {
        match self.hires.get(id) {
            Some(hire) => Ok(hire.clone()),
            None => finished.get(&format!("hire {id}"))?.ok_or_else(|| not_found(id)),
        }
    }

    /// Another's task is refused as one that does not exist.
    fn own(&self, id: &TaskId, cx: &Cx) -> Result<Hire, Refusal> {
        let is_own = |hire: &Hire| hire.caller == *cx.me() || *cx.me() == Self::NAME.speaker();
        Some(self.find(id, &cx.finished)?).filter(is_own).ok_or_else(|| not_found(id))
    }

    pub(super) fn send(&self, send: &Send, cx: Cx) -> Decided {
        let (me, message_id) = (cx.me().clone(), send.message_id.clone());
        if let Some(id) = cx.finished.get(&message_key(&me, &message_id))? {
            return reply(&id).into();
        }
        let own_pending = || self.pending.values().filter(|asking| asking.caller == me);
        if own_pending().flat_map(|asking| &asking.turn).any(|turn| turn.message_id == message_id) {
            return Err(Code::Unavailable.because("this message is being taken in; send it again"));
        }
        let turn = Some(Turn { message_id, is_callers: true, text: clip(&send.text, limits::QUOTED_BYTES) });
        let context_id = send.context_id.clone().unwrap_or_else(|| cx.new_id(cx.ticket).to_string());
        let asking = Asking { caller: me.clone(), context_id, turn, push: send.push.clone() };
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
        let title = shorten(&line(first.ok_or_else(|| Refusal::invalid("text", "it is blank"))?), TITLE_CHARS);
        let context = Some(send.text.clone()).filter(|text| text.trim() != title);
        pass_on(&delegation::Add { title, context, to: send.to.clone(), ..delegation::Add::default() }, asking, cx)
    }

    fn answer(&self, hire: &Hire, send: &Send, asking: Asking, cx: Cx) -> Decided {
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
        pass_on(&delegation::Respond { id, answer: send.text.clone() }, asking, cx)
    }

    pub(super) fn cancel(&self, id: &TaskId, cx: Cx) -> Decided {
        let hire = self.own(id, &cx)?;
        require_open(&hire)?;
        let cancel = delegation::Cancel { id: hire.id, reason: Some("its caller asked".to_owned()), dependents: false };
        pass_on(&cancel, Asking { caller: hire.caller, context_id: hire.context_id, turn: None, push: None }, cx)
    }

    /// Delegation has answered.
    pub(super) fn settle(&self, ticket: String, answer: &str, cx: Cx) {
        let Some(Asking { caller, turn, .. }) = self.pending.get(&ticket) else { return };
        let answer = read_reply::<TaskReply>(answer.as_bytes()).map(|reply| reply.task);
        let standing = answer.as_ref().ok().and_then(|task| {
            // A note may have come first, and then it is the newer.
            let is_news = match self.find(&task.id, &cx.finished).map(|hire| hire.stage()) {
                Ok(stage) => !stage.is_final() && (turn.is_none() || stage == Stage::InputRequired),
                Err(_) => true,
            };
            is_news.then(|| Standing::of(task))
        });
        let task_id = answer.map(|task| task.id);
        cx.answer(&ticket, task_id.as_ref().map_or_else(|refusal| Reply::refusal(refusal.clone()), reply));
        record(caller, Event::HireSettled { ticket, task_id: task_id.ok(), standing }, cx);
    }

    pub(super) fn set_push(&self, SetPush { task_id, id, sealed }: &SetPush, cx: Cx) -> Decided {
        let hire = self.own(task_id, &cx)?;
        if sealed.is_some() {
            require_open(&hire)?;
            require_room(&hire, id)?;
        }
        if self.hires.contains_key(task_id) {
            let event = Event::HirePushSet { task_id: task_id.clone(), id: id.clone(), sealed: sealed.clone() };
            record(&hire.caller, event, cx);
        }
        reply(task_id).into()
    }

    pub(super) fn show(&self, Show { id, revision }: &Show, cx: Cx) -> Decided {
        let hire = self.own(id, &cx)?;
        match *revision == Some(hire.latest().revision) && !hire.stage().is_final() {
            true => cx.wait_or(id, || reply(id)),
            false => Reply::of(&HireReply { hire }).into(),
        }
    }

    pub(super) fn note(&self, Note { id, revision, standing }: &Note, cx: Cx) -> Decided {
        let hire = self.own(id, &cx)?;
        require_open(&hire)?;
        if hire.latest().revision != *revision {
            return Err(Code::StaleRevision.because(format!("{id} has changed; look again")));
        }
        record(&hire.caller, Event::HireMoved { task_id: id.clone(), standing: standing.clone() }, cx);
        Reply::of(&Noted {}).into()
    }

    pub(super) fn pushed(&self, Pushed { id, revision }: &Pushed, cx: Cx) -> Decided {
        if let Some(hire) = self.hires.get(id).filter(|hire| hire.pushed < *revision) {
            record(&hire.caller, Event::HirePushed { task_id: id.clone(), revision: *revision }, cx);
        }
        Reply::of(&Noted {}).into()
    }

    pub(super) fn take_in(&mut self, id: &TaskId, asking: Asking, standing: Option<&Standing>, at: Timestamp, fx: Fx) {
        let Asking { caller, context_id, turn, push } = asking;
        turn.iter().for_each(|turn| fx.finish(message_key(&caller, &turn.message_id), id));
        if standing.is_some() && !self.hires.contains_key(id) {
            let (changes, turns, pushes) = Default::default();
            let hire = Hire { id: id.clone(), caller, context_id, changes, turns, pushes, pushed: 0 };
            self.hires.insert(id.clone(), hire);
        }
        self.change(id, fx, |hire| {
            hire.turns.extend(turn);
            push.iter().for_each(|push| set_push(hire, &push.id, Some(&push.sealed)));
            standing.into_iter().for_each(|standing| advance(hire, standing, at));
        });
    }

    pub(super) fn change(&mut self, id: &TaskId, fx: Fx, change: impl FnOnce(&mut Hire)) {
        let Some(hire) = self.hires.get_mut(id) else { return };
        change(hire);
        fx.wake(id.to_string());
        if hire.stage().is_final() && !hire.is_due_a_push() {
            hire.pushes.clear();
            listing::file(hire, fx);
            fx.finish(format!("hire {id}"), hire);
            self.hires.remove(id);
        }
    }
}
