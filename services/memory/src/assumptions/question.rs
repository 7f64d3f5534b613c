//! The question that the Chief is asked about a failed assumption.

use std::collections::BTreeSet;

use crewbus_protocol::{
    AssumptionId, Refusal,
    delegation::HeldTasks,
    escalation::{Action, Choice, Situation},
    memory::{Assumption, Refute},
    pluralize, truncate_to_json_bytes,
};

const MAX_QUOTED_EVIDENCE_BYTES: usize = 2_000;
/// How many of the held tasks the question's text names.
const MAX_NAMED_TASKS: usize = 8;

pub(super) fn describe_failure(assumption: &Assumption, report: &Refute, held: &HeldTasks) -> Situation {
    let summary = match &report.summary {
        Some(summary) => summary.clone(),
        None => format!("The assumption {} does not hold: {}", assumption.id, assumption.claim),
    };
    let mut impact = describe_held_tasks(held);
    if let Some(blast_radius) = &assumption.blast_radius {
        impact = format!("{impact} At stake: {blast_radius}");
    }
    let root_cause = report.evidence.as_deref().map(|text| truncate_to_json_bytes(text, MAX_QUOTED_EVIDENCE_BYTES));
    Situation { summary, impact, root_cause, ..Situation::default() }
}

fn describe_held_tasks(held: &HeldTasks) -> String {
    if held.count == 0 {
        return "No unfinished task names it, so none is held.".to_owned();
    }
    let count = pluralize(held.count, "task");
    let ids: Vec<_> = held.tasks.iter().take(MAX_NAMED_TASKS).map(|id| id.as_str()).collect();
    let ellipsis = if held.count > MAX_NAMED_TASKS { ", …" } else { "" };
    format!("It holds {count}: {}{ellipsis}. The rest of the work goes on.", ids.join(", "))
}

/// The Chief's options. First come those that resume the tasks: the ones that the reporter `offered`, or else two
/// default ones. `wait` and `drop` always follow, and replace any offered option with the same label.
pub(super) fn failure_options(id: &AssumptionId, offered: &[Choice]) -> Vec<Choice> {
    let fixed = fixed_options(id);
    let has_fixed_label =
        |option: &Choice| fixed.iter().any(|fixed| fixed.label.eq_ignore_ascii_case(option.label.trim()));
    let mut resume_options: Vec<_> = offered.iter().filter(|option| !has_fixed_label(option)).cloned().collect();
    if resume_options.is_empty() {
        resume_options = default_resume_options();
    }

    let mut options = Vec::new();
    for option in resume_options {
        options.push(option.with_actions([Action::Resume { assumption_id: id.clone() }]));
    }
    options.extend(fixed);
    options
}

fn default_resume_options() -> Vec<Choice> {
    vec![
        Choice::new("workaround", "Find a way round it", "Quick, but it may not last"),
        Choice::new("build", "Build what is missing ourselves", "It lasts, but it takes time"),
    ]
}

fn fixed_options(id: &AssumptionId) -> Vec<Choice> {
    vec![
        Choice::new("wait", "Keep its tasks held until a run shows that it holds", "No effort, but no date either"),
        Choice::new("drop", "Do without its tasks", "What waits for them goes too")
            .with_actions([Action::Abandon { assumption_id: id.clone() }]),
    ]
}

/// Refuses an empty or repeated label, ignoring case and the spaces around it.
pub(super) fn require_distinct_labels(options: &[Choice]) -> Result<(), Refusal> {
    let mut seen_labels = BTreeSet::new();
    for option in options {
        let label = option.label.trim().to_lowercase();
        if label.is_empty() || seen_labels.contains(&label) {
            return Err(Refusal::invalid("options", "give each option a label of its own"));
        }
        seen_labels.insert(label);
    }
    Ok(())
}
