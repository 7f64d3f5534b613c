//! One decision about one conversation. A move can set off others, so it works on a copy that it keeps up to date.

use crewbus_protocol::{
    Name, Role,
    asp::{AspEvent, EventType, Source},
    mail::{MessageType, Payload},
    ofp::{
        Disposition, Event,
        FloorEventType::{self, *},
        FloorState, SentEvent, TranscriptLine,
    },
    service_message::Caller,
};
use crewbus_replica::{Context, Service};
use serde_json::json;

use super::{
    Hall,
    room::{Room, subject},
    routing::Route,
};

/// Agents can also go round in circles without saying anything.
const LINES_FOR_A_TURN: u64 = 20;
const SPARE_LINES: u64 = 200;

pub struct Sitting<'a, 'b> {
    hall: &'a Hall,
    pub room: Room,
    pub cx: &'a mut Context<'b, Hall>,
    /// The lines that it has added.
    pub lines: Vec<TranscriptLine>,
}

fn answers(said: &SentEvent, delegated: &SentEvent) -> bool {
    let is_verdict =
        matches!(said.event.event_type, GrantFloor | RevokeFloor) && said.to.as_ref() == Some(&delegated.from);
    said.is_same_as(delegated) || is_verdict && delegated.event.event_type == RequestFloor
}

impl<'a, 'b> Sitting<'a, 'b> {
    pub fn new(hall: &'a Hall, room: &Room, cx: &'a mut Context<'b, Hall>) -> Self {
        Self { hall, room: room.clone(), cx, lines: Vec::new() }
    }

    /// Records an event that only `by`, `others` and the Chief may read.
    pub fn record(&mut self, by: &Name, others: &[Name], event: Event) -> Option<TranscriptLine> {
        let line = self.room.apply(&event, self.cx.now.wall, &self.hall.outsiders);
        self.cx.record_private(by, [by].into_iter().chain(others).cloned().collect(), event);
        line
    }

    fn record_own(&mut self, event: Event) {
        self.record(&Hall::NAME.sender_name(), &[], event);
    }

    /// Takes in one sender's moves. `is_ruling` says that they are the convener's reply to the delegated line.
    pub fn hear(&mut self, from: &Name, mut moves: Vec<SentEvent>, is_ruling: bool) {
        let id = self.room.floor.id.clone();
        let delegated = self.room.delegated.clone().filter(|_| self.room.is_convener(from));
        let ruled = delegated.filter(|delegated| is_ruling || moves.iter().any(|said| answers(said, delegated)));
        if let Some(delegated) = &ruled {
            let returned = moves.iter_mut().find(|said| said.is_same_as(delegated));
            returned.into_iter().for_each(|said| *said = SentEvent { is_approved: true, ..delegated.clone() });
            self.record_own(Event::FloorDelegationEnded { id: id.clone() });
        }
        if self.room.delegated.is_some() && self.room.presides(from, self.cx.crew) {
            for said in moves {
                self.close_if_spent();
                if self.room.floor.closed.is_none() {
                    self.step(Some(said));
                }
            }
        } else if !moves.is_empty() {
            self.record(from, &[], Event::FloorEventsQueued { id, events: moves, first: ruled.is_some() });
        }
        self.proceed();
    }

    /// For a convener that says only yes or no. `reason` goes with the refusal of a request for the floor.
    pub fn rule(&mut self, allow: bool, reason: &str) {
        let (Some(delegated), Some(convener)) = (self.room.delegated.clone(), self.room.floor.convener.clone()) else {
            return;
        };
        let verdict = match (delegated.event.event_type, allow) {
            (RequestFloor, true) => Some(self.hall.addressed(&convener, GrantFloor, &delegated.from, None)),
            (RequestFloor, false) => Some(self.hall.addressed(&convener, RevokeFloor, &delegated.from, Some(reason))),
            _ => allow.then_some(delegated),
        };
        self.hear(&convener, verdict.into_iter().collect(), true);
    }

    /// A move of the floor manager's own.
    pub fn decree(&mut self, event_type: FloorEventType, to: &Name, reason: &str) {
        let reason = Some(reason).filter(|reason| !reason.is_empty());
        self.step(Some(self.hall.addressed(&Hall::NAME.sender_name(), event_type, to, reason)));
    }

    /// Removes an outsider, and calls it no more. `reason` begins with a token.
    pub fn dismiss(&mut self, name: &Name, reason: &str) {
        if self.room.queues.contains_key(name) {
            self.record_own(Event::FloorDelivered {
                id: self.room.floor.id.clone(),
                name: name.clone(),
                is_lost: true,
            });
        }
        if self.room.floor.has_participant(name) {
            self.decree(Uninvite, name, reason);
            self.proceed();
        }
    }

    /// Handles the moves that wait, until one must wait for the convener.
    pub fn proceed(&mut self) {
        loop {
            self.close_if_spent();
            if self.room.floor.convener.is_none()
                && let Some(unruled) = self.room.delegated.clone()
            {
                let id = self.room.floor.id.clone();
                self.record_own(Event::FloorDelegationEnded { id: id.clone() });
                self.record_own(Event::FloorEventsQueued { id, events: vec![unruled], first: true });
            }
            if self.room.delegated.is_some() || self.room.agenda.is_empty() {
                return;
            }
            self.step(None);
        }
    }

    fn close_if_spent(&mut self) {
        let floor = &self.room.floor;
        let most_lines = SPARE_LINES + LINES_FOR_A_TURN * u64::from(floor.max_turns);
        match () {
            () if floor.present().next().is_none() => self.close("everyone has left"),
            () if floor.turns >= floor.max_turns => {
                self.close(&format!("it has reached its cap of {} turns", floor.max_turns))
            }
            () if floor.lines >= most_lines => self.close(&format!("it has reached its cap of {most_lines} events")),
            () => {}
        }
    }

    pub fn close(&mut self, reason: &str) {
        if self.room.floor.closed.is_none() {
            let present: Vec<_> = self.room.floor.present().map(|seat| seat.name.clone()).collect();
            let closed = Event::FloorClosed { id: self.room.floor.id.clone(), reason: reason.to_owned() };
            self.record(&Hall::NAME.sender_name(), &present, closed);
            present
                .iter()
                .for_each(|name| self.decree(Uninvite, name, &format!("the conversation is closed: {reason}")));
        }
    }

    pub fn step(&mut self, ahead: Option<SentEvent>) {
        let said = ahead.as_ref().or(self.room.agenda.front()).expect("a move waits").clone();
        let Route { fate, mut heard_by, why } = self.room.route(&said, self.cx.crew);
        // One that is dismissed is not called again.
        heard_by.retain(|name| !(is_dismissal(&said) && said.to.as_ref() == Some(name)));
        let state = |room: &Room| subject(&said).and_then(|name| room.floor.participant(name)).map(|seat| seat.state);
        let (before, id, audience) = (state(&self.room), self.room.floor.id.clone(), heard_by.clone());
        let moved = Event::FloorLineAdded { id, ahead: ahead.map(Box::new), disposition: fate, heard_by, why };
        let line = self.record(&said.from, &audience, moved).expect("a move makes a line");
        if let Some((name, after)) = subject(&said).zip(state(&self.room)).filter(|(_, after)| Some(*after) != before) {
            self.report(name, before.unwrap_or(FloorState::NotJoined), after, Some(said.event.event_type));
        }
        line.heard_by.iter().for_each(|name| self.mail(name, &line));
        self.lines.push(line);
        match said.event.event_type {
            RequestFloor if fate == Disposition::Passed => self.decree(GrantFloor, &said.from, ""),
            GetManifests if fate == Disposition::Passed => {
                if let Some(manifests) = self.hall.manifests_for(&said, Some(&self.room.floor), self.cx) {
                    self.step(Some(manifests));
                }
            }
            _ => {}
        }
    }

    /// Tells ASP of a seat. An event's own `reason` is a conversant's words, and stays out of it.
    pub fn report(&mut self, name: &Name, from: FloorState, to: FloorState, cause: Option<FloorEventType>) {
        if name.is_chief() {
            return;
        }
        let role = if self.room.is_convener(name) { "convener" } else { "conversant" };
        let fields =
            json!({ "conversationId": self.room.floor.id, "from": from, "to": to, "role": role, "mediated": true });
        let seq = self.hall.version + self.cx.recorded_events().count() as u64;
        let id = self.cx.new_id(&seq.to_string()).to_string();
        let mut event = AspEvent::new(EventType::FloorChange, name.as_str(), id, seq, self.cx.now.wall, fields);
        event.source = Some(Source::Peer);
        event.reason = match cause {
            Some(Uninvite) => Some("it was removed".to_owned()),
            Some(Bye) => Some("it chose to go".to_owned()),
            _ => None,
        };
        self.cx.forward_with_key("", Caller::new(Hall::NAME.sender_name()), &event);
    }

    /// The Chief follows a conversation by choice, and is written to only for a ruling. A guest has no inbox.
    fn mail(&mut self, to: &Name, TranscriptLine { number, sent: said, disposition: fate, .. }: &TranscriptLine) {
        let (id, crew, is_delegated) = (&self.room.floor.id, self.cx.crew, *fate == Disposition::Delegated);
        if self.hall.outsiders.contains_key(to) || crew.is_guest(to) || crew.has_role(to, Role::Chief) && !is_delegated
        {
            return;
        }
        let mut fields =
            json!({ "conversation_id": id, "line": number, "speaker": said.from, "event_type": said.event.event_type });
        if is_delegated {
            fields["next"] = "You are the convener: answer with `crewbus ofp allow` or `crewbus ofp refuse`.".into();
        } else if said.is_private() {
            fields["next"] =
                format!("Answer privately with `crewbus ofp say TEXT --private --to {}`.", said.from).into();
        } else if said.event.event_type == Invite && said.to.as_ref() == Some(to) {
            fields["next"] = "Speak with `crewbus ofp say TEXT`, or by a message to bus-ofp.".into();
        }
        let payload = Payload::with_summary(format!("{} {}", said.speaker(), said.describe()), fields);
        self.cx.send_mail(to, &format!("{id} {number}"), MessageType::StatusUpdate, payload);
    }
}

fn is_dismissal(SentEvent { from, event, .. }: &SentEvent) -> bool {
    from.is_adapter()
        && event.event_type == Uninvite
        && event.reason.as_ref().is_some_and(|reason| reason.starts_with('@'))
}
