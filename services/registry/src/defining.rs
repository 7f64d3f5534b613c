//! Applying definitions. An agent may write one only if that gives nobody more than it has itself.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Name, Refusal, Role,
    definition::{Definition, Format, MoneyBudget, Permission, Rights, SourcedDefinition},
    registry::{Applied, Apply, DefinitionReply, Event, Revision, ShowDefinition},
    service_message::AgentChange,
};
use crewbus_replica::{Reply, paginate};

use crate::{
    Cx, Decided, Registry,
    agents::{Entry, Hearsay, revision_key},
    monitor,
    naming::describe,
};

pub(crate) fn capabilities(definition: &Definition) -> impl Iterator<Item = String> {
    let features = definition.features.iter().map(|feature| feature.feature_id.to_string());
    definition.capabilities.iter().map(ToString::to_string).chain(features)
}

pub(crate) fn define(
    entry: Option<&Entry>,
    SourcedDefinition { definition, format, definition_path }: SourcedDefinition,
    cx: Cx,
) {
    let (name, before) = (definition.agent_id.clone(), entry.and_then(|entry| entry.revision.as_ref()));
    if entry.is_none() {
        Registry::register(&name, Vec::new(), false, cx);
    }
    let (own, role) = entry.map_or((&[][..], None), |entry| (&entry.capabilities, entry.agent_task.as_ref()));
    describe(&name, own, role, Some(&definition), cx);
    // For an agent that has evals, a tool that is new to it waits for them. One that is taken away goes at once.
    let is_served = |tool: &_| definition.eval_suite.is_none() || cx.crew.rights(&name).tool_set.contains(tool);
    let (tool_set, staged_tools) = definition.tool_set.iter().cloned().partition(is_served);
    cx.announce(&name, AgentChange::RightsChanged(Box::new(Rights { tool_set, ..definition.rights() })));
    let next_beat = match before.is_some_and(|before| before.definition.schedule == definition.schedule) {
        true => entry.and_then(|entry| entry.next_beat),
        false => definition.schedule.as_ref().and_then(|cron| cron.next_after(cx.now.wall)),
    };
    let (revision, applied_by, applied_at) =
        (before.map_or(1, |before| before.revision + 1), cx.caller_name().clone(), cx.now.wall);
    let revision = Box::new(Revision { definition, format, definition_path, revision, applied_by, applied_at });
    cx.record_for(&name, Event::AgentDefined { name: name.clone(), revision, next_run_at: next_beat, staged_tools });
}

fn is_within(new: &Rights, own: &Rights) -> bool {
    let is_covered = |own: &MoneyBudget| {
        let same_terms = |new: &MoneyBudget| MoneyBudget { cap_cents: own.cap_cents, ..new.clone() } == *own;
        new.budget.as_ref().is_some_and(|new| same_terms(new) && new.cap_cents <= own.cap_cents)
    };
    let is_as_narrow = match &new.scope {
        Some(scope) => own.can_work_in(Some(scope)),
        None => own.scope.is_none() && (own.targets.is_none() || own.targets == new.targets),
    };
    new.permissions.granted().all(|permission| own.permissions.has(permission))
        && new.tool_set.iter().all(|tool| own.tool_set.contains(tool))
        && own.budget.as_ref().is_none_or(is_covered)
        && is_as_narrow
}

/// Refuses what only the Chief may write.
fn admit(entry: Option<&Entry>, new: &Definition, cx: &Cx) -> Result<(), Refusal> {
    let name = &new.agent_id;
    let problem = match entry.map(|entry| entry.definition().cloned().unwrap_or_else(|| entry.generated().definition)) {
        None => {
            cx.require_permission(Permission::CreateAgents, "register an agent")?;
            if is_within(&new.rights(), cx.crew.rights(cx.caller_name())) {
                return Ok(());
            }
            format!("{name} would have permissions, tools, a scope or a budget beyond those of {}", cx.caller_name())
        }
        Some(_) if name != cx.caller_name() => {
            format!("only the Chief changes another agent's definition, and {name} exists")
        }
        Some(old) => {
            if old.skills != new.skills {
                cx.require_permission(Permission::EditSkills, "change its skills")?;
            }
            if old.skills == new.skills || (Definition { skills: new.skills.clone(), ..old.clone() }) != *new {
                cx.require_permission(Permission::EditAgentFiles, "change its definition")?;
            }
            let limits = |one: &Definition| {
                (
                    Rights { model: None, ..one.rights() },
                    one.calibration_profile.clone(),
                    one.schedule.clone(),
                    one.interactive,
                    one.eval_suite.clone(),
                )
            };
            if limits(&old) == limits(new) {
                return Ok(());
            }
            "only the Chief changes an agent's rights, limits or schedule".to_owned()
        }
    };
    Err(Code::Forbidden.because(format!("{problem}; ask with `crewbus escalate`")))
}

impl Registry {
    pub(crate) fn release_tools(&self, name: &Name, passed: u32, cx: Cx) {
        let entry = self.agents.get(&name.case_folded()).filter(|entry| !entry.staged_tools.is_empty());
        if let Some(latest) = entry.and_then(|entry| entry.revision.as_ref()).filter(|latest| latest.revision == passed)
        {
            cx.announce(name, AgentChange::RightsChanged(Box::new(latest.definition.rights())));
            cx.record_for(name, Event::AgentToolsPassed { name: name.clone() });
        }
    }

    pub(crate) fn define_all(&self, Apply { definitions }: &Apply, cx: Cx) -> Decided {
        let (mut seen, mut changed, mut shown) = (BTreeSet::new(), Vec::new(), Vec::new());
        for filed @ SourcedDefinition { definition, format, definition_path } in definitions {
            let name = &definition.agent_id;
            let about = |refusal: Refusal| {
                Refusal { message: format!("{name}: {refusal}"), ..refusal }.with_detail("agent_id", name)
            };
            if !seen.insert(name.case_folded()) {
                return Err(about(Refusal::invalid("agent_id", "it is defined twice; keep one")));
            }
            if *format == Format::Generated {
                return Err(about(Refusal::invalid("format", "only the bus generates a definition")));
            }
            definition.check(cx.now.wall).map_err(about)?;
            let entry = self.vacancy(name, definitions.len())?;
            shown.push((name.case_folded(), Hearsay::of(name, cx.crew)));
            let is_same = |old: &Revision| {
                (&old.definition, old.format, &old.definition_path) == (definition, *format, definition_path)
            };
            if entry.and_then(|entry| entry.revision.as_deref()).is_some_and(is_same) {
                continue;
            }
            if !cx.caller_has_role(Role::Chief) {
                admit(entry, definition, &cx)?;
            }
            changed.push(name.clone());
            define(entry, filed.clone(), cx);
        }
        Reply::from_state(move |this: &Self, _| {
            let crewbus_replica::Page { items: agents, .. } =
                paginate(shown.into_iter().map(|(key, hearsay)| ("", this.agents[&key].show(hearsay))));
            Ok(Applied { agents, changed })
        })
        .into()
    }

    pub(crate) fn show_definition(&self, ShowDefinition { name, revision }: &ShowDefinition, cx: &Cx) -> Decided {
        let entry = self.find(name, cx)?;
        let agent = entry.show(Hearsay::of(name, cx.crew));
        let revision = match revision {
            None => entry.revision.as_deref().cloned().unwrap_or_else(|| entry.generated()),
            Some(0) => entry.generated(),
            Some(wanted) => cx.archive.get(&revision_key(name, *wanted))?.ok_or_else(|| {
                Code::NotFound.because(format!("{name} has no revision {wanted}; its latest is {}", agent.revision))
            })?,
        };
        let (skills, unbound) = self.bind(&revision.definition);
        let (evidence, transition) =
            (monitor::gather(entry, cx.crew, cx.now.wall), entry.transition.as_deref().cloned());
        Reply::success(&DefinitionReply { agent, revision, skills, unbound, evidence, transition }).into()
    }
}
