//! The ways in: a start, a bus agent's act, a posted envelope, and an outsider's reply. Each ties events to a name.

use crewbus_protocol::{
    Code, Name, Refusal, Role,
    delegation::{self, TaskReply},
    error::read_reply,
    ofp::{
        ConversationId, DEFAULT_MAX_TURNS, DecideDelegated, Disposition, Event, Floor, FloorEventType::*, FloorReply,
        FloorState, Participant, Posted, ReportDelivery, SendEvent, SentEvent, Source, Start,
    },
    shorten,
};
use crewbus_replica::{Outcome, Reply, Service};
use serde_json::{Value, json};

use super::{Cx, Decided, Hall, Room, Sitting, reading::shown, routing::unfit};
use crate::envelope::{self, Defaults, Incoming};

const OPEN: usize = 1_000;
const OPEN_FOR_ONE: usize = 100;
/// Moves that wait for a convener. Past this, senders are refused and outsiders are not called.
pub const AGENDA: usize = 50;

fn reply(id: &ConversationId, to: &Name, cx: &Cx) -> Reply<Hall> {
    let (id, is_guest) = (id.clone(), cx.crew.is_guest(to));
    Reply::from_state(move |hall: &Hall, finished| {
        Ok(FloorReply { conversation: shown(hall.find(&id, finished)?, is_guest) })
    })
}

/// It does not name the closest, as other refusals do, since a guest may be asking.
fn require_known(name: &Name, cx: &Cx) -> Result<(), Refusal> {
    let message = || format!("there is no agent {name}; the Chief registers an outside one with `crewbus ofp add`");
    if cx.crew.is_known(name) { Ok(()) } else { Err(Code::UnknownAgent.because(message())) }
}

impl Hall {
    fn check_start(&self, by: &Name, start: &Start, id: &ConversationId, cx: &Cx) -> Result<(), Refusal> {
        for name in start.invite.iter().chain(&start.convener).chain([by]) {
            require_known(name, cx)?;
            unfit(name, cx.crew).map_or(Ok(()), |why| Err(Code::Forbidden.because(why)))?;
        }
        if start.convener.as_ref().is_some_and(|convener| convener.is_chief() && convener != by) {
            return Err(
                Code::Forbidden.because("only the Chief makes the Chief a convener; ask with `crewbus escalate`")
            );
        }
        if self.find(id, &cx.archive).is_ok() {
            return Err(Refusal::invalid("id", format!("{id} has been used; choose another")));
        }
        let own = self.rooms.values().filter(|room| room.floor.opened_by == *by).count();
        if own >= OPEN_FOR_ONE || self.rooms.len() >= OPEN {
            let message =
                format!("each has at most {OPEN_FOR_ONE} open conversations, and all together {OPEN}; close one");
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }

    fn open(&self, by: &Name, start: &Start, source: Option<Source>, cx: Cx) -> Result<Room, Refusal> {
        let made =
            || format!("c-{:.8}", cx.new_id(&self.version.to_string()).to_string()).parse().expect("it is short");
        let id = start.id.clone().unwrap_or_else(made);
        self.check_start(by, start, &id, &cx)?;
        let room = Room::new(Floor {
            id,
            opened_by: by.clone(),
            convener: start.convener.clone(),
            participants: vec![Participant { name: by.clone(), state: FloorState::Joined, has_rights: true }],
            turns: 0,
            max_turns: start.max_turns.unwrap_or(DEFAULT_MAX_TURNS),
            lines: 0,
            last_at: cx.now.wall,
            delegated: None,
            closed: None,
            source,
        });
        let mut sitting = Sitting::new(self, &room, cx);
        sitting.record(by, &start.invite, Event::FloorOpened { conversation: Box::new(room.floor.clone()) });
        sitting.report(by, FloorState::NotJoined, FloorState::Joined, None);
        // The convener is seated first, so that it rules on the others.
        let others = start.invite.iter().filter(|name| Some(*name) != start.convener.as_ref());
        let invited = start.convener.iter().chain(others).filter(|name| *name != by);
        sitting.hear(by, invited.map(|name| self.addressed(by, Invite, name, None)).collect(), false);
        Ok(sitting.room)
    }

    pub(super) fn start(&self, start: &Start, cx: Cx) -> Decided {
        let by = cx.caller_name().clone();
        let Some(id) = start.task_id.clone() else {
            return reply(&self.open(&by, start, None, cx)?.floor.id, &by, &cx).into();
        };
        cx.forward(cx.proxied_caller(), &delegation::Show { id });
        let pending =
            Event::FloorPending { request_key: cx.request_key.to_owned(), by: by.clone(), start: start.clone() };
        cx.record_private(&by, vec![by.clone()], pending);
        Ok(Outcome::Pending)
    }

    /// Delegation has shown the task that a start names.
    pub(super) fn settle(&self, ticket: String, answer: &str, cx: Cx) {
        let Some((by, start)) = self.pending.get(&ticket) else { return };
        let task = read_reply::<TaskReply>(answer.as_bytes()).ok().map(|reply| reply.task);
        let task = task.filter(|task| task.holder.as_ref() == Some(by) || task.delegator == *by || by.is_chief());
        let task = task.ok_or_else(|| Refusal::invalid("task_id", "name a task that you hold or have added"));
        let opened = task.and_then(|task| {
            let source = Source { task_id: task.id, chain: task.chain, origin: task.origin, trace: task.trace };
            self.open(by, start, Some(source), cx)
        });
        let answer = opened.map_or_else(Reply::refusal, |room| reply(&room.floor.id, by, &cx));
        cx.answer_pending(&ticket, answer);
        cx.record_private(by, vec![by.clone()], Event::FloorSettled { request_key: ticket });
    }

    /// An open conversation in which the caller may act.
    fn room(&self, id: &ConversationId, cx: &Cx) -> Result<&Room, Refusal> {
        let floor = self.visible(id, cx)?;
        if let Some(reason) = floor.closed {
            return Err(Code::AlreadyDecided.because(format!("{id} is closed, since {reason}; start another")));
        }
        if !floor.has_participant(cx.caller_name()) && !cx.caller_has_role(Role::Chief) {
            return Err(Code::Forbidden.because(format!("you have left {id}; someone in it must invite you again")));
        }
        Ok(&self.rooms[id])
    }

    fn only_room(&self, cx: &Cx) -> Result<&Room, Refusal> {
        let own: Vec<_> =
            self.rooms.values().filter(|room| room.floor.has_participant(cx.caller_name())).take(2).collect();
        match own[..] {
            [room] => Ok(room),
            [] => Err(Code::NotFound.because("you are in no open conversation; `crewbus ofp start` opens one")),
            _ => Err(Refusal::invalid(
                "id",
                "you are in several conversations; name one, which `crewbus ofp list` shows",
            )),
        }
    }

    /// The caller's moves, and the lines that came of them at once.
    fn submit<'a, 'b>(
        &'a self,
        room: &Room,
        moves: Vec<SentEvent>,
        cx: Cx<'a, 'b>,
    ) -> Result<Sitting<'a, 'b>, Refusal> {
        let me = cx.caller_name().clone();
        if room.agenda.len() >= AGENDA && !room.presides(&me, cx.crew) {
            return Err(
                Code::TooLarge.because(format!("{AGENDA} events wait for the convener; send this when it has ruled"))
            );
        }
        let mut sitting = Sitting::new(self, room, cx);
        sitting.hear(&me, moves, false);
        Ok(sitting)
    }

    pub(super) fn act(&self, SendEvent { id, event_type, to, private, text }: &SendEvent, cx: Cx) -> Decided {
        let room = id.as_ref().map_or_else(|| self.only_room(&cx), |id| self.room(id, &cx))?;
        to.iter().try_for_each(|to| require_known(to, &cx))?;
        let mut event = json!({ "eventType": event_type, "to": { "speakerUri": to.as_ref().map(|to| self.uri(to)), "private": private } });
        match text {
            Some(text) if *event_type == Utterance && !text.trim().is_empty() => {
                event["parameters"] =
                    json!({ "dialogEvent": { "features": { "text": { "tokens": [{ "value": text }] } } } });
            }
            _ if *event_type == Utterance => return Err(Refusal::invalid("text", "there is nothing to say")),
            reason => event["reason"] = json!(reason),
        }
        let (label, speaker) = (cx.new_id(&self.version.to_string()).to_string(), self.uri(cx.caller_name()));
        let event = envelope::event(&event, &Defaults { id: &label, speaker: &speaker, now: cx.now.wall })?;
        let moves = vec![self.moved(cx.caller_name(), event, cx)];
        let me = cx.caller_name().clone();
        let first = self.submit(room, moves, cx)?.lines.into_iter().next().filter(|line| line.sent.from == me);
        match first.and_then(|line| line.why) {
            Some(why) => Err(Code::Forbidden.because(why)),
            None => reply(&room.floor.id, &me, &cx).into(),
        }
    }

    /// An envelope's moves, if it is `from`'s own. Relaying a stranger's words is allowed, and a conversant's is not.
    fn moves_in(
        &self,
        incoming: Incoming,
        from: &Name,
        room: Option<&Room>,
        cx: &Cx,
    ) -> Result<Vec<SentEvent>, Refusal> {
        if incoming.sender != self.uri(from) {
            return Err(Code::Forbidden.because(format!("the sender's speakerUri must be {}", self.uri(from))));
        }
        let delegated = room.filter(|room| room.is_convener(from)).and_then(|room| room.delegated.as_ref());
        let moves: Vec<_> = incoming.events.into_iter().map(|event| self.moved(from, event, cx)).collect();
        let returned = moves.iter().position(|said| delegated.is_some_and(|delegated| said.is_same_as(delegated)));
        let mut own = moves.iter().enumerate().filter(|(n, _)| Some(*n) != returned).map(|(_, said)| said);
        let is_forged = |said: &&SentEvent| {
            let uri = said.event.parameters.get("dialogEvent").and_then(|said| said["speakerUri"].as_str());
            uri.is_some_and(|uri| uri != incoming.sender && self.is_taken(uri))
        };
        match own.find(is_forged) {
            Some(_) => Err(Code::Forbidden.because("an utterance may not claim another conversant's speakerUri")),
            None => Ok(moves),
        }
    }

    pub(super) fn post(&self, body: &Value, cx: Cx) -> Decided {
        let (me, speaker) = (cx.caller_name().clone(), Self::NAME.sender_name());
        let incoming = envelope::read(body, &cx.new_id(&self.version.to_string()).to_string(), cx.now.wall)?;
        let id = incoming.id.clone();
        let known = self.find(&id, &cx.archive).is_ok().then(|| self.room(&id, &cx)).transpose()?;
        let moves = self.moves_in(incoming, &me, known, &cx)?;
        let has = |kind| moves.iter().any(|said| said.event.event_type == kind);
        let (conversation, answers): (_, Vec<_>) = if known.is_none() && !has(Invite) {
            if !moves.is_empty() && !has(GetManifests) {
                return Err(Code::NotFound.because(format!("you are in no conversation {id}; an invite opens one")));
            }
            let asked = moves.iter().filter(|said| said.event.event_type == GetManifests);
            (json!({ "id": id }), asked.filter_map(|said| self.manifests_for(said, None, cx)).collect())
        } else {
            let start = Start { id: Some(id), ..Start::default() };
            let room = known.cloned().map_or_else(|| self.open(&me, &start, None, cx), Ok)?;
            let Sitting { room, lines, .. } = self.submit(&room, moves, cx)?;
            let dropped = lines
                .iter()
                .find(|line| line.disposition == Disposition::Dropped && line.sent.from == me && known.is_none());
            if let Some(why) = dropped.and_then(|line| line.why.clone()) {
                return Err(Code::Forbidden.because(why));
            }
            // An outsider is told at its own address.
            let is_answer = |said: &SentEvent| {
                said.from == speaker && said.to.as_ref() == Some(&me) && !self.outsiders.contains_key(&me)
            };
            (self.conversation(&room.floor, cx), lines.into_iter().map(|line| line.sent).filter(is_answer).collect())
        };
        let events: Vec<_> = answers.iter().map(|said| self.outgoing(said, cx)).collect();
        Reply::success(&Posted { envelope: envelope::write(conversation, &self.identification(&speaker, cx), &events) })
            .into()
    }

    pub(super) fn rule(&self, DecideDelegated { id, allow }: &DecideDelegated, cx: Cx) -> Decided {
        let room = id.as_ref().map_or_else(|| self.only_room(&cx), |id| self.room(id, &cx))?;
        let id = &room.floor.id;
        if !room.presides(cx.caller_name(), cx.crew) {
            return Err(Code::Forbidden.because(format!("only the convener of {id}, or the Chief, rules in it")));
        }
        if room.delegated.is_none() {
            return Err(Code::AlreadyDecided.because(format!("nothing in {id} waits for a ruling")));
        }
        Sitting::new(self, room, cx).rule(*allow, "the convener refuses");
        reply(id, cx.caller_name(), &cx).into()
    }

    pub(super) fn close(&self, id: &ConversationId, cx: Cx) -> Decided {
        let (room, me) = (self.room(id, &cx)?, cx.caller_name().clone());
        if room.floor.opened_by != me && !room.presides(&me, cx.crew) {
            return Err(
                Code::Forbidden.because(format!("only its opener, its convener or the Chief closes {id}; say bye"))
            );
        }
        Sitting::new(self, room, cx).close(&format!("{me} ended it"));
        reply(id, cx.caller_name(), &cx).into()
    }

    pub(super) fn delivered(
        &self,
        ReportDelivery { id, name, line, reply: body, problem }: &ReportDelivery,
        cx: Cx,
    ) -> Decided {
        let is_due = |room: &&Room| room.queues.get(name).is_some_and(|queue| queue.front() == Some(line));
        let Some(room) = self.rooms.get(id).filter(is_due) else { return reply(id, cx.caller_name(), &cx).into() };
        let read = |body| {
            let incoming = envelope::read(body, &cx.new_id(&self.version.to_string()).to_string(), cx.now.wall)?;
            if incoming.id != *id {
                return Err(Refusal::invalid("openFloor.conversation.id", "it is another conversation's"));
            }
            self.moves_in(incoming, name, Some(room), &cx)
        };
        let moves = body.as_ref().map_or(Ok(Vec::new()), read);
        let moves = moves.map_err(|refusal| {
            format!("@error it gave an answer that cannot be used: {}", shorten(&refusal.message, 300))
        });
        let mut sitting = Sitting::new(self, room, cx);
        match problem.clone().map_or(moves, Err) {
            Err(reason) => sitting.dismiss(name, &reason),
            Ok(moves) => {
                sitting.record(name, &[], Event::FloorDelivered { id: id.clone(), name: name.clone(), is_lost: false });
                if room.floor.has_participant(name) {
                    sitting.hear(name, moves, room.floor.delegated == Some(*line));
                }
            }
        }
        reply(id, cx.caller_name(), &cx).into()
    }
}
