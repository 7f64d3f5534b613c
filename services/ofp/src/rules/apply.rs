//! How each recorded event changes the state.

use crewbus_protocol::{
    Timestamp,
    ofp::{ConversationId, Event},
};
use crewbus_replica::Effects;

use super::{
    FloorManager, archive_keys,
    conversation::Conversation,
    timers::{self, Timer},
};

impl FloorManager {
    pub(super) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        match event {
            Event::ExternalAgentAdded { agent } => {
                self.external_agents.insert(agent.name.clone(), agent.as_ref().clone());
            }
            Event::ExternalAgentRemoved { name } => {
                self.external_agents.remove(name);
            }
            Event::FloorPending { request_key, by, start } => {
                self.pending_starts.insert(request_key.clone(), (by.clone(), start.clone()));
            }
            Event::FloorSettled { request_key } => {
                self.pending_starts.remove(request_key);
            }
            Event::FloorOpened { conversation: floor } => {
                self.conversations.insert(floor.id.clone(), Conversation::new(floor.as_ref().clone()));
                self.apply_to_conversation(&floor.id, event, at, effects);
            }
            Event::FloorEventsQueued { id, .. }
            | Event::FloorDelegationEnded { id }
            | Event::FloorLineAdded { id, .. }
            | Event::FloorDelivered { id, .. }
            | Event::FloorClosed { id, .. } => self.apply_to_conversation(id, event, at, effects),
        }
    }

    /// Changes a conversation, and archives it if nothing more can happen in it. Each line is archived at once.
    fn apply_to_conversation(
        &mut self,
        id: &ConversationId,
        event: &Event,
        at: Timestamp,
        effects: &mut Effects<Timer>,
    ) {
        let conversation = self.conversations.get_mut(id).expect("an archived conversation has no more events");
        if let Some(line) = conversation.apply(event, at, &self.external_agents) {
            effects.archive(archive_keys::line(id, line.number), &line);
        }
        timers::update_timers(&conversation.floor, effects);
        effects.wake_waiters(id.to_string());

        if conversation.is_over() {
            effects.archive(archive_keys::floor(id), &conversation.floor);
            self.conversations.remove(id);
        }
    }
}
