//! Showing agents and their definitions.

use std::ops::Bound;

use crewbus_protocol::{
    Code, Name, Refusal,
    definition::Format,
    liveness::Liveness,
    registry::{Agent, AgentReply, Agents, DefinitionReply, List, ShowDefinition},
};
use crewbus_replica::{Context, Crew, Outcome, Reply, paginate};

use crate::{
    capabilities::defined_capabilities,
    evidence::{gather_evidence, makes_decisions},
    state::{RegisteredAgent, Registry, revision_key},
};

/// What a reply shows of an agent that other services know. It is copied out of the [`Crew`], because a reply that is
/// read from the state cannot see that.
pub(crate) struct CrewFacts {
    governance: String,
    exceeded_budget: Option<String>,
    makes_decisions: bool,
}

impl CrewFacts {
    pub fn of(name: &Name, crew: &Crew) -> Self {
        Self {
            governance: crew.governance(name).to_owned(),
            exceeded_budget: crew.exceeded_budget(name).cloned(),
            makes_decisions: makes_decisions(name, crew),
        }
    }
}

/// A reply that shows the agent as it is after this decision's events.
pub(crate) fn agent_reply(name: &Name, cx: &Context<Registry>) -> Reply<Registry> {
    let facts = CrewFacts::of(name, cx.crew);
    let name = name.clone();
    Reply::from_state(move |registry: &Registry, _| {
        Ok(AgentReply { agent: registry.describe_agent(registry.registered(&name), facts) })
    })
}

impl Registry {
    /// The agent in the form that replies have.
    pub(crate) fn describe_agent(&self, agent: &RegisteredAgent, facts: CrewFacts) -> Agent {
        let mut capabilities = agent.capabilities.clone();
        if let Some(definition) = agent.definition() {
            capabilities.extend(defined_capabilities(definition));
        }
        capabilities.sort();
        capabilities.dedup();

        let revision = agent.revision.as_ref();
        Agent {
            agent_id: agent.name.clone(),
            capabilities,
            agent_task: agent.role.clone(),
            liveness: agent.liveness(),
            governance: facts.governance,
            paused: agent.paused,
            reason: agent.pause_reason.clone(),
            added_at: agent.added_at,
            autonomy: agent.autonomy_in(agent.liveness()),
            over_budget: facts.exceeded_budget,
            definition_path: revision.and_then(|revision| revision.definition_path.clone()),
            format: revision.map_or(Format::Generated, |revision| revision.format),
            revision: revision.map_or(0, |revision| revision.revision),
            runtime: agent.definition().and_then(|definition| definition.runtime.clone()),
            staged_tools: [agent.staged_tools.clone(), self.staged_versions(agent)].concat(),
            staged_removals: agent.staged_removals.clone(),
            decides: revision.is_some() || facts.makes_decisions,
            last_decision_at: agent.calibration.last_decision_at,
        }
    }

    pub(crate) fn show(&self, name: &Name, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let agent = self.find(name, cx)?;
        agent_reply(&agent.name, cx).into()
    }

    /// Lists the agents that are not retired. A cursor is the last case-folded name on the previous page.
    pub(crate) fn list(&self, request: &List, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let after_cursor = (Bound::Excluded(request.cursor.clone().unwrap_or_default()), Bound::Unbounded);
        let not_retired = self.agents.range(after_cursor).filter(|(_, agent)| agent.liveness() != Liveness::Retired);
        let described =
            not_retired.map(|(key, agent)| (key, self.describe_agent(agent, CrewFacts::of(&agent.name, cx.crew))));
        let page = paginate(described);
        Reply::success(&Agents { agents: page.items, cursor: page.cursor }).into()
    }

    pub(crate) fn show_definition(
        &self,
        request: &ShowDefinition,
        cx: &Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let name = &request.name;
        let agent = self.find(name, cx)?;
        let description = self.describe_agent(agent, CrewFacts::of(name, cx.crew));
        let revision = match request.revision {
            None => agent.latest_revision(),
            Some(0) => agent.generated_revision(),
            Some(wanted) => cx.archive.get(&revision_key(name, wanted))?.ok_or_else(|| {
                let latest = description.revision;
                Code::NotFound.because(format!("{name} has no revision {wanted}; its latest is {latest}"))
            })?,
        };

        let skills = self.bind_skills(&revision.definition);
        let reply = DefinitionReply {
            agent: description,
            revision,
            skills: skills.bound,
            unbound: skills.reasons_unbound,
            evidence: gather_evidence(agent, cx.crew, cx.now.wall),
            transition: agent.last_transition.as_deref().cloned(),
        };
        Reply::success(&reply).into()
    }
}
