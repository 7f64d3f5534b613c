//! One conversation's state, and how each recorded event changes it.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{
    Name, Timestamp,
    ofp::{
        Disposition, Event, ExternalAgent, Floor, FloorEventType, FloorState, Participant, SentEvent, TranscriptLine,
    },
};
use serde::{Deserialize, Serialize};

/// Once this many events wait for the convener, other senders are refused and other external agents are not called.
pub const MAX_QUEUED_EVENTS: usize = 50;

/// A conversation that has not been archived.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    /// The part that participants are shown, and that is archived in the end.
    pub floor: Floor,
    /// The events that have not been routed yet. They stay here while an earlier one is delegated.
    #[serde(rename = "agenda")]
    pub queue: VecDeque<SentEvent>,
    /// The event on which the convener has yet to decide.
    pub delegated: Option<SentEvent>,
    /// For each external agent, the numbers of the lines that it has yet to answer. No list is empty.
    #[serde(rename = "queues")]
    pub undelivered: BTreeMap<Name, VecDeque<u64>>,
}

/// The participant whose floor state an event is about.
pub fn affected_participant(sent: &SentEvent) -> Option<&Name> {
    use FloorEventType::*;

    match sent.event.event_type {
        Invite | Uninvite | GrantFloor | RevokeFloor => sent.to.as_ref(),
        _ => Some(&sent.from),
    }
}

impl Conversation {
    pub fn new(floor: Floor) -> Self {
        Self { floor, queue: VecDeque::new(), delegated: None, undelivered: BTreeMap::new() }
    }

    /// Whether it is closed, everyone has left, and nothing remains to be delivered.
    pub fn is_over(&self) -> bool {
        self.floor.closed.is_some() && self.floor.present().next().is_none() && self.undelivered.is_empty()
    }

    pub fn is_convener(&self, name: &Name) -> bool {
        self.floor.convener.as_ref() == Some(name)
    }

    /// The convener, if there is one and it is in the conversation.
    pub fn present_convener(&self) -> Option<&Name> {
        self.floor.convener.as_ref().filter(|convener| self.floor.has_participant(convener))
    }

    /// The delegated event, if it is for `name` to decide on.
    pub fn delegated_to(&self, name: &Name) -> Option<&SentEvent> {
        self.delegated.as_ref().filter(|_| self.is_convener(name))
    }

    pub fn is_queue_full(&self) -> bool {
        self.queue.len() >= MAX_QUEUED_EVENTS
    }

    /// The number of the oldest line that an external agent has yet to answer.
    pub fn next_undelivered(&self, name: &Name) -> Option<u64> {
        self.undelivered.get(name)?.front().copied()
    }

    /// The `traceparent` of the task that the conversation is for.
    pub fn trace(&self) -> Option<&String> {
        self.floor.source.as_ref()?.trace.as_ref()
    }

    /// Applies a recorded event. Returns the line that it adds to the transcript, if it adds one.
    pub fn apply(
        &mut self,
        event: &Event,
        at: Timestamp,
        external_agents: &BTreeMap<Name, ExternalAgent>,
    ) -> Option<TranscriptLine> {
        match event {
            Event::FloorEventsQueued { events, first: false, .. } => self.queue.extend(events.iter().cloned()),
            Event::FloorEventsQueued { events, first: true, .. } => {
                for sent in events.iter().rev() {
                    self.queue.push_front(sent.clone());
                }
            }
            Event::FloorDelegationEnded { .. } => self.clear_delegated(),
            Event::FloorClosed { reason, .. } => {
                self.floor.closed = Some(reason.clone());
                self.clear_delegated();
                self.queue.clear();
            }
            Event::FloorDelivered { name, is_lost, .. } => {
                let lines = self.undelivered.get_mut(name).expect("only an undelivered line is delivered");
                lines.pop_front();
                if *is_lost || lines.is_empty() {
                    self.undelivered.remove(name);
                }
            }
            Event::FloorLineAdded { ahead, disposition, heard_by, why, .. } => {
                let sent = match ahead {
                    Some(sent) => sent.as_ref().clone(),
                    None => self.queue.pop_front().expect("the line's event is in the queue"),
                };
                let line = TranscriptLine {
                    number: self.floor.lines + 1,
                    at,
                    sent,
                    disposition: *disposition,
                    heard_by: heard_by.clone(),
                    why: why.clone(),
                };
                self.apply_line(&line, external_agents);
                return Some(line);
            }
            _ => {}
        }
        None
    }

    fn clear_delegated(&mut self) {
        self.floor.delegated = None;
        self.delegated = None;
    }

    fn apply_line(&mut self, line: &TranscriptLine, external_agents: &BTreeMap<Name, ExternalAgent>) {
        self.floor.lines = line.number;
        self.floor.last_at = line.at;
        for name in &line.heard_by {
            if external_agents.contains_key(name) {
                self.undelivered.entry(name.clone()).or_default().push_back(line.number);
            }
        }

        let event_type = line.sent.event.event_type;
        match line.disposition {
            Disposition::Passed => {
                if event_type == FloorEventType::Utterance {
                    self.floor.turns += 1;
                }
                self.update_participant(&line.sent);
            }
            Disposition::Delegated => {
                self.floor.delegated = Some(line.number);
                self.delegated = Some(line.sent.clone());
                // The sender is requesting the floor while the convener decides.
                if event_type == FloorEventType::RequestFloor {
                    self.update_participant(&line.sent);
                }
            }
            Disposition::Dropped => {}
        }
    }

    /// Changes the floor state and the rights of the participant that an event is about.
    fn update_participant(&mut self, sent: &SentEvent) {
        use FloorEventType::*;

        let Some(name) = affected_participant(sent) else { return };
        let event_type = sent.event.event_type;
        if event_type == Invite && self.floor.participant(name).is_none() {
            let newcomer = Participant { name: name.clone(), state: FloorState::NotJoined, has_rights: false };
            self.floor.participants.push(newcomer);
        }

        let Some(participant) = self.floor.participants.iter_mut().find(|other| other.name == *name) else { return };
        participant.state = match event_type {
            Invite => FloorState::Invited,
            AcceptInvite | Utterance if participant.state == FloorState::Invited => FloorState::Joined,
            DeclineInvite => FloorState::NotJoined,
            Uninvite | Bye => FloorState::Left,
            RequestFloor => FloorState::RequestingFloor,
            GrantFloor => FloorState::HasFloor,
            RevokeFloor => FloorState::FloorRevoked,
            YieldFloor => FloorState::Yielded,
            AcceptInvite | Utterance | GetManifests | PublishManifests => return,
        };
        match event_type {
            Invite | GrantFloor => participant.has_rights = true,
            DeclineInvite | Uninvite | Bye | RevokeFloor | YieldFloor => participant.has_rights = false,
            AcceptInvite | Utterance | RequestFloor | GetManifests | PublishManifests => {}
        }

        // A convener loses that role when it leaves, or when the bus itself takes the floor from it.
        let has_left = !participant.state.is_present();
        let is_revoked_by_bus = event_type == RevokeFloor && sent.from.is_service();
        if self.is_convener(name) && (has_left || is_revoked_by_bus) {
            self.floor.convener = None;
        }
    }
}
