//! How each ledger event changes the service's state.

use crewbus_protocol::{
    Name,
    conversation::{Call, Event, Message},
};
use crewbus_replica::{Deadline, Effects};

use crate::state::{CallTimeout, Conversations, HEALTHY, Session, call_key, message_key, session_key};

impl Conversations {
    pub(crate) fn apply_event(&mut self, event: &Event, effects: &mut Effects<CallTimeout>) {
        match event {
            Event::ModelCallBegan { call } => {
                self.open_calls.insert(call.call_id.clone(), Call::clone(call));
                effects.start_timer(CallTimeout::of(call), Deadline::At(call.ends_by));
            }
            Event::ModelCalled { call, first, messages, health } => {
                self.open_calls.remove(&call.call_id);
                effects.cancel_timer(CallTimeout::of(call));
                effects.archive(call_key(&call.call_id), call);
                archive_messages(call, *first, messages, effects);
                if let Some(health) = health {
                    self.set_health(&call.agent_id, health);
                }
            }
        }
    }

    fn set_health(&mut self, agent: &Name, health: &str) {
        if health == HEALTHY {
            self.unhealthy_agents.remove(agent);
        } else {
            self.unhealthy_agents.insert(agent.clone());
        }
    }
}

/// Adds a call's messages to its conversation.
fn archive_messages(call: &Call, first_number: u64, messages: &[Message], effects: &mut Effects<CallTimeout>) {
    for (number, message) in (first_number..).zip(messages) {
        effects.archive(message_key(&call.session_id, number), message);
    }
    let session = Session { agent: call.agent_id.clone(), message_count: first_number + messages.len() as u64 };
    effects.archive(session_key(&call.session_id), &session);
}
