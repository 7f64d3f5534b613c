//! New names, their capabilities and roles, and pauses.

use crewbus_protocol::{
    Code, Name, Refusal, Role,
    definition::{Definition, Format, Permission, Permissions, SourcedDefinition},
    liveness::Liveness,
    registry::{Add, AssignRole, Event},
    role::AgentTask,
    service_message::AgentChange,
};

use crate::{
    Cx, Decided, Registry,
    agents::{Entry, reply},
    defining,
};

const MAX_AGENTS: usize = 100_000;
const MAX_CAPABILITIES: usize = 100;

pub(crate) fn reserved(name: &Name) -> Refusal {
    Refusal::invalid("name", format!("{name} is reserved: no agent is called chief, crew or bus-anything"))
}

pub(crate) fn describe(name: &Name, own: &[String], role: Option<&AgentTask>, definition: Option<&Definition>, cx: Cx) {
    let all = own.iter().chain(role.iter().flat_map(|role| &role.capabilities)).cloned();
    let all = all.chain(definition.into_iter().flat_map(defining::capabilities));
    let (capabilities, terms) =
        (all.filter_map(|text| text.parse().ok()).collect(), role.map(|role| role.constraints.limits));
    cx.announce(name, AgentChange::CapabilitiesChanged { capabilities, role_limits: terms });
}

impl Registry {
    /// The agent of this name, or `None` if there is room for it among `new` new ones.
    pub(crate) fn vacancy(&self, name: &Name, new: usize) -> Result<Option<&Entry>, Refusal> {
        match self.agents.get(&name.case_folded()) {
            _ if name.is_reserved() => Err(reserved(name)),
            Some(Entry { name: own, .. }) if own != name => {
                Err(Refusal::invalid("name", format!("{own} exists, and names must differ by more than case")))
            }
            Some(entry) if entry.liveness() == Liveness::Retired => {
                Liveness::Retired.require_working(name).map(|()| None)
            }
            None if self.agents.len() + new > MAX_AGENTS => {
                Err(Code::TooLarge.because(format!("a workspace has at most {MAX_AGENTS} agents; use another")))
            }
            known => Ok(known),
        }
    }

    pub(crate) fn register(name: &Name, capabilities: Vec<String>, is_session: bool, cx: Cx) {
        cx.announce(name, AgentChange::Added);
        if !capabilities.is_empty() {
            describe(name, &capabilities, None, None, cx);
        }
        cx.record_for(name, Event::AgentAdded { name: name.clone(), capabilities, is_session });
    }

    pub(crate) fn add(&self, Add { name, capabilities }: &Add, cx: Cx) -> Decided {
        cx.require_permission(Permission::CreateAgents, "register an agent")?;
        let known = self.vacancy(name, 1)?;
        let mut all: Vec<_> = known.iter().flat_map(|agent| &agent.capabilities).chain(capabilities).cloned().collect();
        all.sort();
        all.dedup();
        match known {
            _ if all.len() > MAX_CAPABILITIES => {
                return Err(Code::TooLarge.because(format!("an agent has at most {MAX_CAPABILITIES} capabilities")));
            }
            Some(agent) if agent.capabilities == all => {}
            Some(_) if !cx.caller_has_role(Role::Chief) => {
                return Err(
                    Code::Forbidden.because(format!("{name} exists, and only the Chief adds to what it can do"))
                );
            }
            Some(agent) => {
                describe(name, &all, agent.agent_task.as_ref(), agent.definition(), cx);
                cx.record_for(name, Event::AgentUpdated { name: name.clone(), capabilities: all });
            }
            None if cx.caller_has_role(Role::Chief) => Self::register(name, all, false, cx),
            // The usual rights may be more than its maker has.
            None => {
                let own = cx.crew.rights(cx.caller_name()).clone();
                let definition = Definition {
                    capabilities: all.iter().filter_map(|text| text.parse().ok()).collect(),
                    permissions: Permissions::default(),
                    scope: own.scope,
                    targets: own.targets,
                    budget: own.budget,
                    ..Definition::standard(name.clone())
                };
                defining::define(
                    None,
                    SourcedDefinition { definition, format: Format::Generated, definition_path: None },
                    cx,
                );
            }
        }
        reply(name, &cx)
    }

    pub(crate) fn enrol(&self, name: &Name, cx: Cx) -> Decided {
        if !name.is_session_name() {
            return Err(Refusal::invalid("name", "end it with a number, as in claude-1"));
        }
        if self.vacancy(name, 1)?.is_none() {
            Self::register(name, Vec::new(), true, cx);
        }
        reply(name, &cx)
    }

    pub(crate) fn assign(&self, AssignRole { name, agent_task }: &AssignRole, cx: Cx) -> Decided {
        let agent = self.find(name, &cx)?;
        if agent.agent_task != *agent_task {
            describe(name, &agent.capabilities, agent_task.as_ref(), agent.definition(), cx);
            cx.record_for(name, Event::AgentAssigned { name: name.clone(), agent_task: agent_task.clone() });
        }
        reply(name, &cx)
    }

    pub(crate) fn set_paused(&self, name: &Name, paused: bool, reason: &Option<String>, cx: Cx) -> Decided {
        if self.find(name, &cx)?.paused != paused {
            let (own, reason) = (name.clone(), reason.clone());
            let (event, change) = match paused {
                true => (Event::AgentPaused { name: own, reason }, AgentChange::Paused),
                false => (Event::AgentResumed { name: own, reason }, AgentChange::Resumed),
            };
            cx.record_for(name, event);
            cx.announce(name, change);
        }
        reply(name, &cx)
    }
}
