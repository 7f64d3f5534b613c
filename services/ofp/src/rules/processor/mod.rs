//! Processes a conversation's events: queues them, routes them, and records each as a line of the transcript.

mod notify;

use crewbus_protocol::{
    Name,
    ofp::{Disposition, Event, Floor, FloorEventType, FloorState, SentEvent, TranscriptLine},
};
use crewbus_replica::{Context, Service};

use super::{
    FloorManager,
    conversation::{Conversation, affected_participant},
    routing::Route,
};

/// A conversation closes when it has this many lines, plus [`LINES_PER_TURN`] for each turn that it may have. The limit
/// on turns is not enough, because agents can also answer each other for ever with events that are not utterances.
const BASE_LINE_LIMIT: u64 = 200;
const LINES_PER_TURN: u64 = 20;

/// Makes one decision's changes to one conversation.
///
/// One event can cause others, and each must see the effect of those before it. But the service's state does not change
/// until the decision is over. So the processor has a copy of the conversation, to which it applies what it records.
pub struct EventProcessor<'a, 'b> {
    manager: &'a FloorManager,
    cx: &'a mut Context<'b, FloorManager>,
    conversation: Conversation,
    added_lines: Vec<TranscriptLine>,
}

/// What a processor has done.
pub struct Processed {
    /// The conversation as it will be once the decision is applied.
    pub conversation: Conversation,
    pub added_lines: Vec<TranscriptLine>,
}

impl<'a, 'b> EventProcessor<'a, 'b> {
    pub fn new(manager: &'a FloorManager, conversation: &Conversation, cx: &'a mut Context<'b, FloorManager>) -> Self {
        Self { manager, cx, conversation: conversation.clone(), added_lines: Vec::new() }
    }

    /// Records a new conversation, whose only participant is its opener. The invitees may read that record.
    pub fn open(
        manager: &'a FloorManager,
        floor: Floor,
        invitees: &[Name],
        cx: &'a mut Context<'b, FloorManager>,
    ) -> Self {
        let opener = floor.opened_by.clone();
        let mut processor = Self::new(manager, &Conversation::new(floor.clone()), cx);
        processor.record(&opener, invitees, Event::FloorOpened { conversation: Box::new(floor) });
        processor.report_floor_change(&opener, FloorState::NotJoined, FloorState::Joined, None);
        processor
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub fn finish(self) -> Processed {
        Processed { conversation: self.conversation, added_lines: self.added_lines }
    }

    /// Takes one sender's events. If they are the convener's and one of them answers the delegated event, they are its
    /// decision on that event.
    pub fn receive(&mut self, from: &Name, events: Vec<SentEvent>) {
        let delegated = self.conversation.delegated_to(from);
        if delegated.is_some_and(|delegated| events.iter().any(|sent| answers_delegated(sent, delegated))) {
            self.receive_decision(from, events);
        } else {
            self.receive_ordinary(from, events);
        }
    }

    /// Takes an external agent's reply to a line. A convener's reply to the delegated line is always its decision, even
    /// if it is empty.
    pub fn receive_reply(&mut self, from: &Name, line_number: u64, events: Vec<SentEvent>) {
        let id = self.conversation.floor.id.clone();
        self.record(from, &[], Event::FloorDelivered { id, name: from.clone(), is_lost: false });
        if !self.conversation.floor.has_participant(from) {
            return;
        }

        if self.conversation.is_convener(from) && self.conversation.floor.delegated == Some(line_number) {
            self.receive_decision(from, events);
        } else {
            self.receive(from, events);
        }
    }

    /// Allows the delegated event on the convener's behalf. A request for the floor is answered with `grantFloor`.
    pub fn allow_delegated(&mut self) {
        let Some(convener) = self.conversation.floor.convener.clone() else { return };
        let Some(delegated) = &self.conversation.delegated else { return };

        let answer = if delegated.event.event_type == FloorEventType::RequestFloor {
            self.manager.new_event(&convener, FloorEventType::GrantFloor, &delegated.from, None)
        } else {
            delegated.clone()
        };
        self.receive_decision(&convener, vec![answer]);
    }

    /// Refuses the delegated event on the convener's behalf. A request for the floor is answered with `revokeFloor` and
    /// `reason`. Any other event gets no answer.
    pub fn refuse_delegated(&mut self, reason: &str) {
        let Some(convener) = self.conversation.floor.convener.clone() else { return };
        let Some(delegated) = &self.conversation.delegated else { return };

        let mut answers = Vec::new();
        if delegated.event.event_type == FloorEventType::RequestFloor {
            answers.push(self.manager.new_event(&convener, FloorEventType::RevokeFloor, &delegated.from, Some(reason)));
        }
        self.receive_decision(&convener, answers);
    }

    /// Sends an event from the floor manager, and then processes the queue, which that event may have unblocked.
    pub fn intervene(&mut self, event_type: FloorEventType, to: &Name, reason: &str) {
        self.send_from_manager(event_type, to, Some(reason));
        self.process_queue();
    }

    /// Uninvites an external agent, and calls it no more. `reason` must start with an Open Floor keyword, such as
    /// `@error`.
    pub fn eject(&mut self, name: &Name, reason: &str) {
        if self.conversation.undelivered.contains_key(name) {
            let id = self.conversation.floor.id.clone();
            self.record_as_manager(Event::FloorDelivered { id, name: name.clone(), is_lost: true });
        }
        if self.conversation.floor.has_participant(name) {
            self.intervene(FloorEventType::Uninvite, name, reason);
        }
    }

    /// Closes the conversation and uninvites everyone, unless it is closed already.
    pub fn close(&mut self, reason: &str) {
        let floor = &self.conversation.floor;
        if floor.closed.is_some() {
            return;
        }

        let present: Vec<_> = floor.present().map(|participant| participant.name.clone()).collect();
        let event = Event::FloorClosed { id: floor.id.clone(), reason: reason.to_owned() };
        self.record(&FloorManager::NAME.sender_name(), &present, event);

        let uninvite_reason = format!("the conversation is closed: {reason}");
        for name in &present {
            self.send_from_manager(FloorEventType::Uninvite, name, Some(&uninvite_reason));
        }
    }

    /// Takes events that decide nothing. They join the queue, except that a moderator's do not wait for the convener.
    fn receive_ordinary(&mut self, from: &Name, events: Vec<SentEvent>) {
        let skips_queue = self.conversation.delegated.is_some() && self.conversation.is_moderator(from, self.cx.crew);
        if skips_queue {
            for sent in events {
                self.close_if_finished();
                if self.conversation.floor.closed.is_none() {
                    self.add_line(Some(sent));
                }
            }
        } else if !events.is_empty() {
            let id = self.conversation.floor.id.clone();
            self.record(from, &[], Event::FloorEventsQueued { id, events, first: false });
        }
        self.process_queue();
    }

    /// Puts the convener's events in the place of the delegated one, at the front of the queue. If the delegated event
    /// is among them, it is approved, and keeps its original sender.
    fn receive_decision(&mut self, convener: &Name, mut events: Vec<SentEvent>) {
        let delegated = self.conversation.delegated.as_ref().expect("a decision is about a delegated event");
        if let Some(returned) = events.iter_mut().find(|sent| sent.is_same_as(delegated)) {
            *returned = SentEvent { is_approved: true, ..delegated.clone() };
        }

        let id = self.conversation.floor.id.clone();
        self.record_as_manager(Event::FloorDelegationEnded { id: id.clone() });
        if !events.is_empty() {
            self.record(convener, &[], Event::FloorEventsQueued { id, events, first: true });
        }
        self.process_queue();
    }

    /// Processes the queue until it is empty, or an event must wait for the convener.
    fn process_queue(&mut self) {
        loop {
            self.close_if_finished();
            self.requeue_if_convener_is_gone();
            if self.conversation.delegated.is_some() || self.conversation.queue.is_empty() {
                return;
            }
            self.add_line(None);
        }
    }

    /// An event that was delegated to a former convener is routed again, this time without one.
    fn requeue_if_convener_is_gone(&mut self) {
        if self.conversation.floor.convener.is_none()
            && let Some(undecided) = self.conversation.delegated.clone()
        {
            let id = self.conversation.floor.id.clone();
            self.record_as_manager(Event::FloorDelegationEnded { id: id.clone() });
            self.record_as_manager(Event::FloorEventsQueued { id, events: vec![undecided], first: true });
        }
    }

    fn close_if_finished(&mut self) {
        let floor = &self.conversation.floor;
        let max_lines = BASE_LINE_LIMIT + LINES_PER_TURN * u64::from(floor.max_turns);
        if floor.present().next().is_none() {
            self.close("everyone has left");
        } else if floor.turns >= floor.max_turns {
            self.close(&format!("it has reached its cap of {} turns", floor.max_turns));
        } else if floor.lines >= max_lines {
            self.close(&format!("it has reached its cap of {max_lines} events"));
        }
    }

    /// The floor manager's own events skip the queue.
    fn send_from_manager(&mut self, event_type: FloorEventType, to: &Name, reason: Option<&str>) {
        let sent = self.manager.new_event(&FloorManager::NAME.sender_name(), event_type, to, reason);
        self.add_line(Some(sent));
    }

    /// Routes an event, records it as a line, and tells those concerned. The event is `ahead`, which skips the queue,
    /// or else the first one in the queue.
    fn add_line(&mut self, ahead: Option<SentEvent>) {
        let sent = ahead.as_ref().or(self.conversation.queue.front()).expect("the queue is not empty").clone();
        let Route { disposition, mut recipients, drop_reason } = self.conversation.route(&sent, self.cx.crew);
        // An agent that is ejected is not called again, not even to be told so.
        if is_ejection(&sent) {
            recipients.retain(|name| Some(name) != sent.to.as_ref());
        }

        let old_state = self.affected_state(&sent);
        let event = Event::FloorLineAdded {
            id: self.conversation.floor.id.clone(),
            ahead: ahead.map(Box::new),
            disposition,
            heard_by: recipients.clone(),
            why: drop_reason,
        };
        let line = self.record(&sent.from, &recipients, event).expect("this event adds a line");

        if let Some(name) = affected_participant(&sent)
            && let Some(new_state) = self.affected_state(&sent)
            && Some(new_state) != old_state
        {
            let old_state = old_state.unwrap_or(FloorState::NotJoined);
            self.report_floor_change(name, old_state, new_state, Some(sent.event.event_type));
        }
        for name in &recipients {
            self.mail_line(name, &line);
        }
        self.added_lines.push(line);

        if disposition == Disposition::Passed {
            self.answer_from_manager(&sent);
        }
    }

    /// The floor state of the participant that an event is about, unless it has never been invited.
    fn affected_state(&self, sent: &SentEvent) -> Option<FloorState> {
        let name = affected_participant(sent)?;
        Some(self.conversation.floor.participant(name)?.state)
    }

    /// Answers the two types of event that the floor manager answers itself.
    fn answer_from_manager(&mut self, sent: &SentEvent) {
        match sent.event.event_type {
            FloorEventType::RequestFloor => self.send_from_manager(FloorEventType::GrantFloor, &sent.from, None),
            FloorEventType::GetManifests => {
                if let Some(answer) = self.manager.publish_manifests(sent, Some(&self.conversation.floor), self.cx) {
                    self.add_line(Some(answer));
                }
            }
            _ => {}
        }
    }

    /// Records an event that only `by`, `other_readers` and the Chief may read. Returns the line that it adds, if any.
    fn record(&mut self, by: &Name, other_readers: &[Name], event: Event) -> Option<TranscriptLine> {
        let line = self.conversation.apply(&event, self.cx.now.wall, &self.manager.external_agents);

        let mut audience = vec![by.clone()];
        audience.extend_from_slice(other_readers);
        self.cx.record_private(by, audience, event);
        line
    }

    fn record_as_manager(&mut self, event: Event) {
        self.record(&FloorManager::NAME.sender_name(), &[], event);
    }
}

/// Whether a convener's event answers the delegated one: it is the same event, or it grants or refuses a request for
/// the floor.
fn answers_delegated(sent: &SentEvent, delegated: &SentEvent) -> bool {
    use FloorEventType::*;

    let answers_floor_request = delegated.event.event_type == RequestFloor
        && matches!(sent.event.event_type, GrantFloor | RevokeFloor)
        && sent.to.as_ref() == Some(&delegated.from);
    sent.is_same_as(delegated) || answers_floor_request
}

/// Whether an event is the `uninvite` of [`EventProcessor::eject`]. The floor manager's others have no keyword.
fn is_ejection(sent: &SentEvent) -> bool {
    let has_keyword = sent.event.reason.as_ref().is_some_and(|reason| reason.starts_with('@'));
    sent.from.is_adapter() && sent.event.event_type == FloorEventType::Uninvite && has_keyword
}
