//! Agents, as the registry knows them, in words.

use crewbus_protocol::{
    decision::Trust,
    definition::Format,
    registry::{Agent, DefinitionReply},
};
use crewbus_views::text::{ago, joined};

use crate::output::{BOLD, optional, paint, sanitize_line, table};

pub fn list(agents: &[Agent]) -> String {
    if agents.is_empty() {
        return "No agents yet. `crewbus work NAME -- COMMAND` starts one.".to_owned();
    }
    let rows = agents.iter().map(|agent| {
        let paused = agent.paused.then(|| agent.reason.as_deref().unwrap_or("paused"));
        [
            agent.agent_id.to_string(),
            agent.liveness.to_string(),
            agent.governance.clone(),
            optional(paused.or(agent.over_budget.as_ref().map(|_| "over budget"))),
            optional(agent.last_decision_at.map(ago)),
            joined(&agent.capabilities),
        ]
    });
    table(["AGENT", "LIVENESS", "GOVERNANCE", "STOPPED", "LAST DECISION", "CAPABILITIES"], rows)
}

pub fn confidence(share: Option<f64>, samples: usize) -> String {
    share.map_or("no marks yet".to_owned(), |share| format!("{:.0}% of {samples}", share * 100.0))
}

pub fn full(
    DefinitionReply { agent, revision, skills, unbound, transition, .. }: &DefinitionReply,
    trust: Option<&Trust>,
) -> String {
    let definition = &revision.definition;
    let source = match agent.format {
        Format::Generated => "generated; `crewbus agent export` writes it out".to_owned(),
        format => format!("{} ({format}, revision {})", optional(agent.definition_path.as_ref()), agent.revision),
    };
    let kinds = trust.into_iter().flat_map(|trust| &trust.kinds);
    let budget = definition.budget.as_ref();
    let fields = [
        ("because", optional(transition.as_ref().map(|last| format!("{} ({})", last.reason, ago(last.timestamp))))),
        ("paused", optional(agent.paused.then(|| agent.reason.as_deref().unwrap_or("yes")))),
        ("stopped", optional(agent.over_budget.as_ref())),
        ("governance", agent.governance.clone()),
        ("autonomy", agent.autonomy.to_string()),
        ("definition", source),
        ("title", optional(definition.title.as_ref().or(definition.name.as_ref()))),
        ("runs on", joined(definition.runtime.iter().map(ToString::to_string).chain(definition.model.clone()))),
        ("role", optional(agent.agent_task.as_ref().map(|role| &role.agent_id))),
        ("can do", joined(&agent.capabilities)),
        (
            "permissions",
            Some(joined(definition.permissions.granted())).filter(|all| !all.is_empty()).unwrap_or("none".to_owned()),
        ),
        ("scope", joined(definition.scope.iter().chain(definition.targets.iter().flatten()))),
        ("tools", joined(&definition.tool_set)),
        ("staged", joined(&agent.staged_tools)),
        ("prompts", joined(&definition.prompt_set)),
        ("skills", joined(skills.iter().map(|skill| &skill.slug))),
        ("not bound", joined(unbound)),
        (
            "schedule",
            optional(
                definition
                    .schedule
                    .as_ref()
                    .map(|cron| format!("{cron} (UTC); when idle, {}", definition.idle_behavior)),
            ),
        ),
        (
            "budget",
            optional(
                budget
                    .map(|own| format!("{:.2} {} ({})", own.cap_cents as f64 / 100.0, own.currency, own.interval_unit)),
            ),
        ),
        ("decided", optional(agent.last_decision_at.map(ago))),
        ("trust", joined(kinds.map(|(kind, own)| format!("{kind} {}", confidence(own.confidence, own.samples))))),
    ];
    let shown = fields
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("\n  {name:<12}{}", sanitize_line(value)));
    format!("{} is {}{}", paint(BOLD, &agent.agent_id), agent.liveness, shown.collect::<String>())
}
