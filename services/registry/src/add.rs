//! Registering names, and giving them capabilities and work roles.

use crewbus_protocol::{
    Code, Name, Refusal, Role,
    definition::{Definition, Format, Permission, Permissions, SourcedDefinition},
    registry::{Add, AssignRole, Event},
    service_message::AgentChange,
};
use crewbus_replica::{Context, Outcome};

use crate::{
    capabilities::{CapabilitySources, announce_capabilities},
    definitions::record_definition,
    gate::Removal,
    queries::agent_reply,
    state::{RegisteredAgent, Registry},
};

/// An `add` that would give an agent more is refused.
const MAX_CAPABILITIES: usize = 100;

impl Registry {
    /// Registers a name, or adds capabilities to one that exists.
    pub(crate) fn add(&self, request: &Add, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let name = &request.name;
        cx.require_permission(Permission::CreateAgents, "register an agent")?;
        let existing = self.require_usable_name(name, 1)?;

        let mut capabilities = request.capabilities.clone();
        if let Some(agent) = existing {
            capabilities.extend_from_slice(&agent.capabilities);
        }
        capabilities.sort();
        capabilities.dedup();
        if capabilities.len() > MAX_CAPABILITIES {
            return Err(Code::TooLarge.because(format!("an agent has at most {MAX_CAPABILITIES} capabilities")));
        }

        match existing {
            Some(agent) => update_capabilities(agent, capabilities, cx)?,
            None if cx.caller_has_role(Role::Chief) => register_with_standard_rights(name, capabilities, cx),
            None => register_within_callers_rights(name, &capabilities, cx),
        }
        agent_reply(name, cx).into()
    }

    /// Registers a session name, unless it is registered already.
    pub(crate) fn enrol(&self, name: &Name, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if !name.is_session_name() {
            return Err(Refusal::invalid("name", "end it with a number, as in claude-1"));
        }
        if self.require_usable_name(name, 1)?.is_none() {
            cx.announce(name, AgentChange::Added);
            cx.record_for(name, Event::AgentAdded { name: name.clone(), capabilities: Vec::new(), is_session: true });
        }
        agent_reply(name, cx).into()
    }

    pub(crate) fn assign_role(&self, request: &AssignRole, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let AssignRole { name, agent_task: role } = request;
        let agent = self.find(name, cx)?;
        if agent.role != *role {
            announce_capabilities(name, CapabilitySources { role: role.as_ref(), ..CapabilitySources::of(agent) }, cx);
            cx.record_for(name, Event::AgentAssigned { name: name.clone(), agent_task: role.clone() });
        }
        agent_reply(name, cx).into()
    }
}

fn update_capabilities(
    agent: &RegisteredAgent,
    capabilities: Vec<String>,
    cx: &mut Context<Registry>,
) -> Result<(), Refusal> {
    if agent.capabilities == capabilities {
        return Ok(());
    }
    let name = &agent.name;
    if !cx.caller_has_role(Role::Chief) {
        return Err(Code::Forbidden.because(format!("{name} exists, and only the Chief may add to its capabilities")));
    }
    announce_capabilities(name, CapabilitySources { added: &capabilities, ..CapabilitySources::of(agent) }, cx);
    cx.record_for(name, Event::AgentUpdated { name: name.clone(), capabilities });
    Ok(())
}

/// The new agent has no definition, which gives it the standard rights.
fn register_with_standard_rights(name: &Name, capabilities: Vec<String>, cx: &mut Context<Registry>) {
    cx.announce(name, AgentChange::Added);
    if !capabilities.is_empty() {
        announce_capabilities(name, CapabilitySources { added: &capabilities, ..CapabilitySources::default() }, cx);
    }
    cx.record_for(name, Event::AgentAdded { name: name.clone(), capabilities, is_session: false });
}

/// The standard rights may be more than the caller has. So the new agent gets a definition with no permissions, and
/// with the caller's own scope and budget.
fn register_within_callers_rights(name: &Name, capabilities: &[String], cx: &mut Context<Registry>) {
    let callers_rights = cx.crew.rights(cx.caller_name());
    let definition = Definition {
        // `add` accepts any text, and one that is not a valid capability is left out here.
        capabilities: capabilities.iter().filter_map(|text| text.parse().ok()).collect(),
        permissions: Permissions::default(),
        scope: callers_rights.scope.clone(),
        targets: callers_rights.targets.clone(),
        budget: callers_rights.budget.clone(),
        ..Definition::standard(name.clone())
    };
    let sourced = SourcedDefinition { definition, format: Format::Generated, definition_path: None };
    record_definition(None, sourced, Removal::AfterEvals, cx);
}
