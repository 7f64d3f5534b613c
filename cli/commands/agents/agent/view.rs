//! Formats agents and their definitions for a person to read.

use crewbus_protocol::{
    decision::Trust,
    definition::{Definition, Format, MoneyBudget},
    registry::{Agent, DefinitionReply},
};
use crewbus_views::text::{ago, joined};

use crate::{
    commands::models::display::accepted_share,
    output::{BOLD, optional, paint, sanitize_line, table},
};

pub fn list(agents: &[Agent]) -> String {
    if agents.is_empty() {
        return "No agents yet. `crewbus work NAME -- COMMAND` starts one.".to_owned();
    }
    let rows = agents.iter().map(|agent| {
        [
            agent.agent_id.to_string(),
            agent.liveness.to_string(),
            agent.governance.clone(),
            optional(why_stopped(agent)),
            optional(agent.last_decision_at.map(ago)),
            joined(&agent.capabilities),
        ]
    });
    table(["AGENT", "LIVENESS", "GOVERNANCE", "STOPPED", "LAST DECISION", "CAPABILITIES"], rows)
}

fn why_stopped(agent: &Agent) -> Option<&str> {
    if agent.paused {
        Some(agent.reason.as_deref().unwrap_or("paused"))
    } else if agent.over_budget.is_some() {
        Some("over budget")
    } else {
        None
    }
}

/// The agent's liveness, and then a line for each field of its state and its definition that has a value.
pub fn details(reply: &DefinitionReply, trust: Option<&Trust>, worker_model: Option<&str>) -> String {
    let agent = &reply.agent;
    let definition = &reply.revision.definition;
    let last_transition = reply.transition.as_ref().map(|last| format!("{} ({})", last.reason, ago(last.timestamp)));
    let pause_reason = agent.paused.then(|| agent.reason.as_deref().unwrap_or("yes"));
    let schedule =
        definition.schedule.as_ref().map(|cron| format!("{cron} (UTC); when idle, {}", definition.idle_behavior));
    let fields = [
        ("because", optional(last_transition)),
        ("paused", optional(pause_reason)),
        ("stopped", optional(agent.over_budget.as_ref())),
        ("governance", agent.governance.clone()),
        ("autonomy", agent.autonomy.to_string()),
        ("definition", describe_source(agent)),
        ("title", optional(definition.title.as_ref().or(definition.name.as_ref()))),
        ("runs on", describe_runtime(definition, worker_model)),
        ("role", optional(agent.agent_task.as_ref().map(|role| &role.agent_id))),
        ("can do", joined(&agent.capabilities)),
        ("permissions", describe_permissions(definition)),
        ("scope", joined(definition.scope.iter().chain(definition.targets.as_deref().unwrap_or_default()))),
        ("tools", joined(&definition.tool_set)),
        ("staged", joined(&agent.staged_tools)),
        ("to remove", joined(&agent.staged_removals)),
        ("prompts", joined(&definition.prompt_set)),
        ("skills", joined(reply.skills.iter().map(|skill| &skill.slug))),
        ("not bound", joined(&reply.unbound)),
        ("schedule", optional(schedule)),
        ("budget", optional(definition.budget.as_ref().map(describe_budget))),
        ("decided", optional(agent.last_decision_at.map(ago))),
        ("trust", optional(trust.map(describe_trust))),
    ];

    let mut lines = vec![format!("{} is {}", paint(BOLD, &agent.agent_id), agent.liveness)];
    for (label, value) in fields {
        if !value.is_empty() {
            lines.push(format!("  {label:<12}{}", sanitize_line(value)));
        }
    }
    lines.join("\n")
}

fn describe_source(agent: &Agent) -> String {
    match agent.format {
        Format::Generated => "generated; `crewbus agent export` writes it out".to_owned(),
        format => format!("{} ({format}, revision {})", optional(agent.definition_path.as_ref()), agent.revision),
    }
}

fn describe_runtime(definition: &Definition, worker_model: Option<&str>) -> String {
    let source = format!("from [workers.{}]", definition.agent_id);
    let model = match (worker_model, &definition.model) {
        (Some(used), Some(defined)) if used != defined => {
            Some(format!("{used} ({source}; its definition says {defined})"))
        }
        (Some(used), None) => Some(format!("{used} ({source})")),
        (_, defined) => defined.clone(),
    };
    let runtime = definition.runtime.as_ref().map(ToString::to_string);
    joined([runtime, definition.provider.clone(), model].into_iter().flatten())
}

fn describe_permissions(definition: &Definition) -> String {
    let granted = joined(definition.permissions.granted());
    if granted.is_empty() { "none".to_owned() } else { granted }
}

fn describe_budget(budget: &MoneyBudget) -> String {
    format!("{:.2} {} ({})", budget.cap_cents as f64 / 100.0, budget.currency, budget.interval_unit)
}

fn describe_trust(trust: &Trust) -> String {
    let kinds = trust.kinds.iter();
    joined(kinds.map(|(kind, marks)| format!("{kind} {}", accepted_share(marks.confidence, marks.samples))))
}
