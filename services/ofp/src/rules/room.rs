//! One conversation's state, and what each recorded event makes of it.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{
    Name, Timestamp,
    ofp::{
        Disposition, Event, ExternalAgent, Floor, FloorEventType, FloorState, Participant, SentEvent, TranscriptLine,
    },
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub floor: Floor,
    /// The moves that wait behind the one that the convener has.
    pub agenda: VecDeque<SentEvent>,
    pub delegated: Option<SentEvent>,
    /// The lines that each outsider has yet to answer. None is empty.
    pub queues: BTreeMap<Name, VecDeque<u64>>,
}

/// Whose seat a move is about.
pub fn subject(said: &SentEvent) -> Option<&Name> {
    use FloorEventType::*;
    match said.event.event_type {
        Invite | Uninvite | GrantFloor | RevokeFloor => said.to.as_ref(),
        _ => Some(&said.from),
    }
}

impl Room {
    pub fn new(floor: Floor) -> Self {
        Self { floor, agenda: VecDeque::new(), delegated: None, queues: BTreeMap::new() }
    }

    pub fn is_over(&self) -> bool {
        self.floor.closed.is_some() && self.floor.present().next().is_none() && self.queues.is_empty()
    }

    pub fn is_convener(&self, name: &Name) -> bool {
        self.floor.convener.as_ref() == Some(name)
    }

    /// Gives the line that the event adds, if it adds one.
    pub fn apply(
        &mut self,
        event: &Event,
        at: Timestamp,
        outsiders: &BTreeMap<Name, ExternalAgent>,
    ) -> Option<TranscriptLine> {
        match event {
            Event::FloorEventsQueued { events: moves, first: false, .. } => self.agenda.extend(moves.iter().cloned()),
            Event::FloorEventsQueued { events: moves, .. } => {
                moves.iter().rev().for_each(|said| self.agenda.push_front(said.clone()))
            }
            Event::FloorDelegationEnded { .. } => (self.floor.delegated, self.delegated) = (None, None),
            Event::FloorClosed { reason, .. } => {
                (self.floor.closed, self.floor.delegated, self.delegated) = (Some(reason.clone()), None, None);
                self.agenda.clear();
            }
            Event::FloorDelivered { name, is_lost, .. } => {
                let queue = self.queues.get_mut(name).expect("only what is due is delivered");
                queue.pop_front();
                if *is_lost || queue.is_empty() {
                    self.queues.remove(name);
                }
            }
            Event::FloorLineAdded { ahead, disposition: fate, heard_by, why, .. } => {
                let said = ahead.as_deref().cloned().or_else(|| self.agenda.pop_front()).expect("a move waits");
                (self.floor.lines, self.floor.last_at) = (self.floor.lines + 1, at);
                let number = self.floor.lines;
                for name in heard_by.iter().filter(|name| outsiders.contains_key(name)) {
                    self.queues.entry(name.clone()).or_default().push_back(number);
                }
                if *fate == Disposition::Delegated {
                    (self.floor.delegated, self.delegated) = (Some(number), Some(said.clone()));
                }
                if *fate == Disposition::Passed
                    || *fate == Disposition::Delegated && said.event.event_type == FloorEventType::RequestFloor
                {
                    self.reseat(&said);
                }
                return Some(TranscriptLine {
                    number,
                    at,
                    sent: said,
                    disposition: *fate,
                    heard_by: heard_by.clone(),
                    why: why.clone(),
                });
            }
            _ => {}
        }
        None
    }

    fn reseat(&mut self, said: &SentEvent) {
        use FloorEventType::*;
        let (floor, kind) = (&mut self.floor, said.event.event_type);
        floor.turns += u32::from(kind == Utterance);
        let Some(name) = subject(said) else { return };
        if kind == Invite && floor.participant(name).is_none() {
            floor.participants.push(Participant {
                name: name.clone(),
                state: FloorState::NotJoined,
                has_rights: false,
            });
        }
        let Some(seat) = floor.participants.iter_mut().find(|seat| seat.name == *name) else { return };
        (seat.state, seat.has_rights) = match kind {
            Invite => (FloorState::Invited, true),
            AcceptInvite | Utterance if seat.state == FloorState::Invited => (FloorState::Joined, seat.has_rights),
            DeclineInvite => (FloorState::NotJoined, false),
            Uninvite | Bye => (FloorState::Left, false),
            RequestFloor => (FloorState::RequestingFloor, seat.has_rights),
            GrantFloor => (FloorState::HasFloor, true),
            RevokeFloor => (FloorState::FloorRevoked, false),
            YieldFloor => (FloorState::Yielded, false),
            AcceptInvite | Utterance | GetManifests | PublishManifests => return,
        };
        let is_deposed = !seat.state.is_present() || kind == RevokeFloor && said.from.is_service();
        floor.convener.take_if(|convener| is_deposed && convener == name);
    }
}
