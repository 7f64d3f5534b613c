//! An agent's capabilities, which come from three places: `add`, its work role and its definition.

use crewbus_protocol::{Name, definition::Definition, role::AgentTask, service_message::AgentChange};
use crewbus_replica::Context;

use crate::state::{RegisteredAgent, Registry};

/// Where an agent's capabilities come from.
#[derive(Default)]
pub(crate) struct CapabilitySources<'a> {
    /// Those that `add` gave it.
    pub added: &'a [String],
    pub role: Option<&'a AgentTask>,
    pub definition: Option<&'a Definition>,
}

impl<'a> CapabilitySources<'a> {
    pub fn of(agent: &'a RegisteredAgent) -> Self {
        Self { added: &agent.capabilities, role: agent.role.as_ref(), definition: agent.definition() }
    }
}

/// The capabilities that a definition lists. The id of each of its features is one too.
pub(crate) fn defined_capabilities(definition: &Definition) -> impl Iterator<Item = String> {
    let features = definition.features.iter().map(|feature| feature.feature_id.to_string());
    definition.capabilities.iter().map(ToString::to_string).chain(features)
}

/// Announces all of an agent's capabilities to the other services, with the limits of its role.
pub(crate) fn announce_capabilities(name: &Name, sources: CapabilitySources, cx: &mut Context<Registry>) {
    let mut texts = sources.added.to_vec();
    if let Some(role) = sources.role {
        texts.extend_from_slice(&role.capabilities);
    }
    if let Some(definition) = sources.definition {
        texts.extend(defined_capabilities(definition));
    }

    // A text that is not a valid capability is left out, since no task could ask for it.
    let capabilities = texts.iter().filter_map(|text| text.parse().ok()).collect();
    let role_limits = sources.role.map(|role| role.constraints.limits);
    cx.announce(name, AgentChange::CapabilitiesChanged { capabilities, role_limits });
}
