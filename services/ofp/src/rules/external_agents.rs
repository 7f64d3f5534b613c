//! Adds, removes and lists the external agents.

use crewbus_protocol::{
    Code, Name, Refusal,
    ofp::{Event, ExternalAgent, ExternalAgents, URI_PREFIX},
};
use crewbus_replica::{Context, Crew, Outcome, Reply};

use super::{FloorManager, conversation::Conversation, processor::EventProcessor};

const MAX_EXTERNAL_AGENTS: usize = 100;

/// Lists the external agents as they are once the decision has been applied.
pub fn external_agents_reply() -> Reply<FloorManager> {
    Reply::from_state(|manager: &FloorManager, _| {
        Ok(ExternalAgents { agents: manager.external_agents.values().cloned().collect() })
    })
}

impl FloorManager {
    /// Adds an external agent, or replaces the one that has its name.
    pub(super) fn add_external_agent(
        &self,
        agent: &ExternalAgent,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        self.check_external_agent(agent, cx.crew)?;
        if self.external_agents.get(&agent.name) != Some(agent) {
            cx.record_for(&agent.name, Event::ExternalAgentAdded { agent: Box::new(agent.clone()) });
        }
        external_agents_reply().into()
    }

    fn check_external_agent(&self, agent: &ExternalAgent, crew: &Crew) -> Result<(), Refusal> {
        let ExternalAgent { name, speaker_uri, address, .. } = agent;
        crew.require_known(name)?;
        address.check()?;

        let is_in_crew = crew.has_any_role(name) && !crew.is_guest(name);
        if name.is_reserved() || is_in_crew {
            return Err(Refusal::invalid("name", format!("{name} is one of the crew's own; choose another")));
        }

        let is_uri_in_use =
            self.external_agents.values().any(|other| other.name != *name && other.speaker_uri == *speaker_uri);
        if speaker_uri.starts_with(URI_PREFIX) || is_uri_in_use {
            return Err(Refusal::invalid("speaker_uri", "it is someone else's; see `crewbus ofp list`"));
        }

        let is_new = !self.external_agents.contains_key(name);
        if is_new && self.external_agents.len() >= MAX_EXTERNAL_AGENTS {
            let message = format!("a workspace has at most {MAX_EXTERNAL_AGENTS} outside agents; remove one");
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }

    /// Ejects an external agent from every conversation, and forgets it.
    pub(super) fn remove_external_agent(&self, name: &Name, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if !self.external_agents.contains_key(name) {
            return Err(Code::NotFound.because(format!("{name} is not an outside agent; see `crewbus ofp list`")));
        }

        for conversation in self.conversations.values().filter(|conversation| is_involved(name, conversation)) {
            let mut processor = EventProcessor::new(self, conversation, cx);
            // Once may not be enough, because an invitation that was waiting in the queue can bring the agent back.
            while is_involved(name, processor.conversation()) {
                processor.eject(name, "@override the Chief has removed it");
            }
        }
        cx.record_for(name, Event::ExternalAgentRemoved { name: name.clone() });
        external_agents_reply().into()
    }
}

/// Whether an external agent is in a conversation, or has left it and still has lines to receive.
fn is_involved(name: &Name, conversation: &Conversation) -> bool {
    conversation.floor.has_participant(name) || conversation.undelivered.contains_key(name)
}
