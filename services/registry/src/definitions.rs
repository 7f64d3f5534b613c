//! Applying definitions. Each one that differs from its agent's latest becomes that agent's next revision.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Name, Refusal, Timestamp,
    definition::{Format, SourcedDefinition},
    registry::{Applied, Apply, Event, Revision},
    service_message::AgentChange,
};
use crewbus_replica::{Context, Outcome, Reply, paginate};

use crate::{
    authority::require_may_define,
    capabilities::{CapabilitySources, announce_capabilities},
    gate::{Removal, StagedChanges, requested_removal, revoke_staged_removals, update_version_hold},
    queries::CrewFacts,
    schedule::next_run_after,
    state::{RegisteredAgent, Registry},
};

impl Registry {
    /// Applies all of the definitions or none, since a refusal discards what has been recorded for the earlier ones.
    pub(crate) fn apply_definitions(&self, request: &Apply, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let removal = requested_removal(request.revoke_now, cx)?;
        let mut seen_names = BTreeSet::new();
        let mut changed = Vec::new();
        for sourced in &request.definitions {
            let name = &sourced.definition.agent_id;
            let is_first_for_name = seen_names.insert(name.case_folded());
            if !is_first_for_name {
                return Err(about_agent(name, Refusal::invalid("agent_id", "it is defined twice; keep one")));
            }
            require_valid(sourced, cx.now.wall).map_err(|refusal| about_agent(name, refusal))?;

            let existing = self.require_usable_name(name, request.definitions.len())?;
            if let Some(agent) = existing
                && is_unchanged(agent, sourced)
            {
                if removal == Removal::AtOnce {
                    revoke_staged_removals(agent, cx);
                }
                continue;
            }
            require_may_define(existing, &sourced.definition, cx)?;
            record_definition(existing, sourced.clone(), removal, cx);
            changed.push(name.clone());
        }
        applied_reply(request, changed, cx).into()
    }
}

/// Records an agent's next revision, and announces its new capabilities and rights. With no `existing` agent, it
/// registers the name first.
pub(crate) fn record_definition(
    existing: Option<&RegisteredAgent>,
    sourced: SourcedDefinition,
    removal: Removal,
    cx: &mut Context<Registry>,
) {
    let SourcedDefinition { definition, format, definition_path } = sourced;
    let name = definition.agent_id.clone();
    if existing.is_none() {
        cx.announce(&name, AgentChange::Added);
        cx.record_for(&name, Event::AgentAdded { name: name.clone(), capabilities: Vec::new(), is_session: false });
    }

    let old_sources = existing.map(CapabilitySources::of).unwrap_or_default();
    announce_capabilities(&name, CapabilitySources { definition: Some(&definition), ..old_sources }, cx);

    let staged = StagedChanges::of(&definition, &cx.crew.rights(&name).tool_set, removal);
    cx.announce(&name, AgentChange::RightsChanged(Box::new(staged.rights_meanwhile(&definition))));
    update_version_hold(&definition, existing.and_then(|agent| agent.tool_versions_as_of), cx);

    // A schedule that has not changed keeps its next run.
    let next_run_at = match existing {
        Some(agent) if agent.definition().is_some_and(|old| old.schedule == definition.schedule) => agent.next_run_at,
        _ => next_run_after(&definition, cx.now.wall),
    };

    let previous = existing.and_then(|agent| agent.revision.as_ref());
    let revision = Box::new(Revision {
        definition,
        format,
        definition_path,
        revision: previous.map_or(1, |previous| previous.revision + 1),
        applied_by: cx.caller_name().clone(),
        applied_at: cx.now.wall,
    });
    let StagedChanges { additions: staged_tools, removals: staged_removals } = staged;
    cx.record_for(
        &name,
        Event::AgentDefined { name: name.clone(), revision, next_run_at, staged_tools, staged_removals },
    );
}

fn require_valid(sourced: &SourcedDefinition, now: Timestamp) -> Result<(), Refusal> {
    if sourced.format == Format::Generated {
        return Err(Refusal::invalid("format", "only the bus generates a definition"));
    }
    sourced.definition.check(now)
}

/// Says which of a request's definitions the refusal is about.
fn about_agent(name: &Name, refusal: Refusal) -> Refusal {
    let message = format!("{name}: {refusal}");
    Refusal { message, ..refusal }.with_detail("agent_id", name)
}

fn is_unchanged(agent: &RegisteredAgent, sourced: &SourcedDefinition) -> bool {
    let Some(latest) = &agent.revision else { return false };
    latest.definition == sourced.definition
        && latest.format == sourced.format
        && latest.definition_path == sourced.definition_path
}

/// A reply that shows as many of the request's agents as fit, as they are after this decision's events.
fn applied_reply(request: &Apply, changed: Vec<Name>, cx: &Context<Registry>) -> Reply<Registry> {
    let names = request.definitions.iter().map(|sourced| &sourced.definition.agent_id);
    let to_show: Vec<_> = names.map(|name| (name.clone(), CrewFacts::of(name, cx.crew))).collect();
    Reply::from_state(move |registry: &Registry, _| {
        let described = to_show.into_iter().map(|(name, facts)| {
            let agent = registry.describe_agent(registry.registered(&name), facts);
            (name, agent)
        });
        Ok(Applied { agents: paginate(described).items, changed })
    })
}
