//! Each service's own copy of who the agents are and what they may do.
//!
//! It is built from agent updates: those that the service announces itself, and those in the records of the services
//! that it follows. The methods here only read it, and those in `checks.rs` turn it into refusals.

mod checks;

use crewbus_protocol::{
    Capability, Name, Role, RunId, Timestamp,
    definition::Rights,
    liveness::{Autonomy, Liveness, Thresholds},
    role::RoleLimits,
    service_message::{AgentChange, AgentUpdate, Availability},
    status::Governance,
};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// What a service knows about the agents.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Crew {
    /// In the order in which they became known, so that every replica iterates alike.
    agents: IndexMap<Name, AgentState, foldhash::fast::RandomState>,
    thresholds: Thresholds,
    /// Describes the budget of the whole crew that has been exceeded, if one has.
    #[serde(rename = "over_budget")]
    exceeded_crew_budget: Option<String>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct AgentState {
    paused: bool,
    #[serde(rename = "revoked")]
    tokens_revoked: bool,
    roles: Vec<Role>,
    agent_ids: Vec<String>,
    governance: Option<String>,
    /// The newest run, unless it has ended.
    run: Option<RunId>,
    /// That run has stopped sending heartbeats.
    #[serde(rename = "silent")]
    is_run_lost: bool,
    #[serde(rename = "has_reported")]
    has_ever_run: bool,
    capabilities: Vec<Capability>,
    #[serde(rename = "terms")]
    role_limits: Option<RoleLimits>,
    #[serde(rename = "offer")]
    availability: Availability,
    rights: Option<Box<Rights>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tool_versions_as_of: Option<Timestamp>,
    liveness: Liveness,
    /// Describes the budget of its own that has been exceeded, if one has.
    #[serde(rename = "over_budget")]
    exceeded_budget: Option<String>,
}

impl AgentState {
    fn apply(&mut self, change: &AgentChange) {
        match change {
            AgentChange::Added | AgentChange::Quarantined(_) | AgentChange::ThresholdsChanged(_) => {}
            AgentChange::RightsChanged(rights) => self.rights = Some(rights.clone()),
            AgentChange::ToolVersionsHeld(as_of) => self.tool_versions_as_of = *as_of,
            AgentChange::LivenessChanged(liveness) => self.liveness = *liveness,
            AgentChange::OverBudget(reason) => self.exceeded_budget.clone_from(reason),
            AgentChange::CapabilitiesChanged { capabilities, role_limits: limits } => {
                self.capabilities = capabilities.clone();
                self.role_limits = *limits;
            }
            AgentChange::AvailabilityChanged(availability) => self.availability = availability.clone(),
            AgentChange::Paused => self.paused = true,
            AgentChange::Resumed => self.paused = false,
            AgentChange::AccessGranted { roles, agent_ids } => {
                self.tokens_revoked = false;
                self.roles = roles.clone();
                self.agent_ids = agent_ids.clone();
            }
            AgentChange::TokensRevoked => self.tokens_revoked = true,
            AgentChange::GovernanceChanged(governance) => self.governance = Some(governance.clone()),
            AgentChange::RunStarted(run) => {
                self.run = Some(run.clone());
                self.is_run_lost = false;
                self.has_ever_run = true;
            }
            AgentChange::RunEnded(run) => {
                if self.run.as_ref() == Some(run) {
                    self.run = None;
                }
            }
            AgentChange::RunLost(_) => self.is_run_lost = true,
            AgentChange::RunRecovered(_) => self.is_run_lost = false,
        }
    }

    fn has_capability(&self, capability: &Capability) -> bool {
        self.capabilities.contains(capability) || self.availability.capabilities.contains(capability)
    }
}

impl Crew {
    pub(crate) fn apply(&mut self, update: &AgentUpdate) {
        match &update.change {
            AgentChange::ThresholdsChanged(thresholds) => self.thresholds = *thresholds,
            AgentChange::OverBudget(reason) if update.name.is_crew() => self.exceeded_crew_budget.clone_from(reason),
            change => self.agents.entry(update.name.clone()).or_default().apply(change),
        }
    }

    /// Every agent, apart from the Chief, the enroller, guests and those that are retired.
    pub fn agent_names(&self) -> impl Iterator<Item = &Name> {
        let not_retired = self.agents.iter().filter(|(_, agent)| agent.liveness != Liveness::Retired);
        let names = not_retired.map(|(name, _)| name);
        names.filter(|name| !name.is_chief() && !name.is_enroller() && !self.is_guest(name))
    }

    /// For an agent that has evals, the time after which a new version of a tool has not been tested with it.
    pub fn tool_versions_as_of(&self, name: &Name) -> Option<Timestamp> {
        self.agents.get(name)?.tool_versions_as_of
    }

    pub fn is_known(&self, name: &Name) -> bool {
        name.is_chief() || (self.agents.contains_key(name) && !name.is_enroller())
    }

    /// Whether the name has this role. An adapter service has `adapter` without being given it, and the Chief and every
    /// other service have `chief`.
    pub fn has_role(&self, name: &Name, role: Role) -> bool {
        let is_implied = if name.is_adapter() {
            role == Role::Adapter
        } else {
            role == Role::Chief && (name.is_chief() || name.is_service())
        };
        is_implied || self.agents.get(name).is_some_and(|agent| agent.roles.contains(&role))
    }

    /// Whether the name has been given a role, which happens when its first token is issued.
    pub fn has_any_role(&self, name: &Name) -> bool {
        self.agents.get(name).is_some_and(|agent| !agent.roles.is_empty())
    }

    pub fn is_guest(&self, name: &Name) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.roles == [Role::Guest])
    }

    /// The limits that its role in the registry sets.
    pub fn role_limits(&self, name: &Name) -> Option<RoleLimits> {
        self.agents.get(name)?.role_limits
    }

    /// Whether its role lets it see only the submission that it judges.
    pub fn is_isolated(&self, name: &Name) -> bool {
        self.role_limits(name).is_some_and(|limits| limits.isolated)
    }

    /// The capabilities that the registry lists for it.
    pub fn capabilities(&self, name: &Name) -> &[Capability] {
        self.agents.get(name).map_or(&[], |agent| &agent.capabilities)
    }

    /// Whether it has each of these, according to either the registry or its own latest run.
    pub fn has_capabilities(&self, name: &Name, needed: &[Capability]) -> bool {
        match self.agents.get(name) {
            Some(agent) => needed.iter().all(|capability| agent.has_capability(capability)),
            None => needed.is_empty(),
        }
    }

    /// What its current run has said about the work that it will take.
    pub fn availability(&self, name: &Name) -> Option<&Availability> {
        self.agents.get(name).map(|agent| &agent.availability)
    }

    /// Its rights under its definition, or the standard ones if it has no definition.
    pub fn rights(&self, name: &Name) -> &Rights {
        self.agents.get(name).and_then(|agent| agent.rights.as_deref()).unwrap_or(Rights::STANDARD)
    }

    /// The autonomy that it has now, which depends on its liveness.
    pub fn autonomy(&self, name: &Name) -> Autonomy {
        self.rights(name).autonomy.effective_in(self.liveness(name))
    }

    pub fn liveness(&self, name: &Name) -> Liveness {
        self.agents.get(name).map_or(Liveness::Active, |agent| agent.liveness)
    }

    pub fn thresholds(&self) -> Thresholds {
        self.thresholds
    }

    /// Its state in the governance dimension of ASP, the Agent Status Protocol.
    pub fn governance(&self, name: &Name) -> &str {
        self.agents.get(name).and_then(|agent| agent.governance.as_deref()).unwrap_or("normal")
    }

    pub fn is_paused(&self, name: &Name) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.paused)
    }

    pub fn is_quarantined(&self, name: &Name) -> bool {
        self.governance(name) == Governance::Quarantined.as_str()
    }

    pub fn is_barred_from_new_work(&self, name: &Name) -> bool {
        self.is_paused(name)
            || self.is_quarantined(name)
            || !self.liveness(name).may_work()
            || self.exceeded_budget(name).is_some()
    }

    /// Describes the exceeded budget that stops it: its own, or else the whole crew's. No budget stops the Chief.
    pub fn exceeded_budget(&self, name: &Name) -> Option<&String> {
        let own = self.agents.get(name).and_then(|agent| agent.exceeded_budget.as_ref());
        let exceeded = own.or(self.exceeded_crew_budget.as_ref())?;
        if self.has_role(name, Role::Chief) { None } else { Some(exceeded) }
    }

    /// Whether a budget of the whole crew is exceeded, so that no agent can spend.
    pub fn is_crew_over_budget(&self) -> bool {
        self.exceeded_crew_budget.is_some()
    }

    /// Its newest run, unless that has ended. The run may have stopped sending heartbeats.
    pub fn current_run(&self, name: &Name) -> Option<&RunId> {
        self.agents.get(name)?.run.as_ref()
    }

    /// Whether it has a run that is still sending heartbeats.
    pub fn is_running(&self, name: &Name) -> bool {
        self.live_run(name).is_some()
    }

    fn live_run(&self, name: &Name) -> Option<&RunId> {
        let agent = self.agents.get(name)?;
        if agent.is_run_lost { None } else { agent.run.as_ref() }
    }

    pub fn has_ever_run(&self, name: &Name) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.has_ever_run)
    }

    /// Globs of the further ASP ids for which `name` may report as itself.
    pub fn agent_ids(&self, name: &Name) -> &[String] {
        self.agents.get(name).map_or(&[], |agent| &agent.agent_ids)
    }
}
