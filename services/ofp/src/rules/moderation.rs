//! How a conversation is moderated: deciding on a delegated event, closing it, and silencing a stopped agent.

use crewbus_protocol::{
    Code, Name, Refusal,
    liveness::Liveness,
    ofp::{ConversationId, DecideDelegated, FloorEventType},
    service_message::{AgentChange, AgentUpdate},
};
use crewbus_replica::{Context, Outcome};

use super::{FloorManager, lookup::floor_reply, processor::EventProcessor};

impl FloorManager {
    pub(super) fn decide_delegated(
        &self,
        request: &DecideDelegated,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let conversation = self.find_open_or_only(request.id.as_ref(), cx)?;
        let id = &conversation.floor.id;
        if !conversation.is_moderator(cx.caller_name(), cx.crew) {
            return Err(Code::Forbidden
                .because(format!("only the convener of {id}, or the Chief, may allow or refuse its events")));
        }
        if conversation.delegated.is_none() {
            return Err(Code::AlreadyDecided.because(format!("nothing in {id} waits for the convener to decide")));
        }

        let mut processor = EventProcessor::new(self, conversation, cx);
        if request.allow {
            processor.allow_delegated();
        } else {
            processor.refuse_delegated("the convener refuses");
        }
        floor_reply(id, cx.caller_name(), cx.crew).into()
    }

    pub(super) fn close(&self, id: &ConversationId, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let caller = cx.caller_name().clone();
        let conversation = self.find_open(id, cx)?;
        if conversation.floor.opened_by != caller && !conversation.is_moderator(&caller, cx.crew) {
            let message = format!(
                "only its opener, its convener or the Chief may close {id}; to leave it, run `crewbus ofp bye`"
            );
            return Err(Code::Forbidden.because(message));
        }

        EventProcessor::new(self, conversation, cx).close(&format!("{caller} ended it"));
        floor_reply(id, &caller, cx.crew).into()
    }

    /// An agent that is quarantined loses the floor, and one that is retired is uninvited.
    pub(super) fn on_agent_update(&self, update: &AgentUpdate, cx: &mut Context<Self>) {
        let name = &update.name;
        match update.change {
            AgentChange::Quarantined(_) => {
                self.intervene_everywhere(FloorEventType::RevokeFloor, name, "@brokenPolicy it is quarantined", cx);
            }
            AgentChange::LivenessChanged(Liveness::Retired) => {
                self.intervene_everywhere(FloorEventType::Uninvite, name, "it is retired", cx);
            }
            _ => {}
        }
    }

    /// Sends an agent an event from the floor manager, in each conversation that the agent is in.
    fn intervene_everywhere(&self, event_type: FloorEventType, to: &Name, reason: &str, cx: &mut Context<Self>) {
        for conversation in self.conversations.values() {
            if conversation.floor.has_participant(to) {
                EventProcessor::new(self, conversation, cx).intervene(event_type, to, reason);
            }
        }
    }
}
