//! Formats assumptions for a person to read.

use crewbus_protocol::memory::{Assumption, AssumptionReply, AssumptionState, Basis, Evidence};
use crewbus_views::text::{ago, joined};

use crate::output::{BAD, BOLD, DIM, GOOD, WARN, block, optional, paint, sanitize_line, table};

/// The assumption's id, state and claim, and the question for the Chief if there is one.
pub fn headline(reply: &AssumptionReply) -> String {
    let Assumption { id, state, claim, .. } = &reply.assumption;
    let style = match state {
        AssumptionState::Verified => GOOD,
        AssumptionState::Failed => BAD,
        _ => WARN,
    };
    let mut text = format!("{} is {}: {}", paint(BOLD, sanitize_line(id)), paint(style, state), sanitize_line(claim));
    if let Some(escalation_id) = reply.escalation_id {
        text += &format!("\nIts tasks are held, and the Chief has been asked ({:.8}).", escalation_id.to_string());
    }
    text
}

/// The answer to a report that an assumption has failed.
pub fn failure(reply: &AssumptionReply) -> String {
    let mut text = headline(reply);
    if reply.escalation_id.is_none() {
        text += "\nThe Chief has already said how to go on. If that no longer works, use `crewbus escalate`.";
    }
    text
}

pub fn details(reply: &AssumptionReply) -> String {
    let assumption = &reply.assumption;
    let fields = [
        ("verified", optional(assumption.verified_at.map(ago))),
        ("test", optional(assumption.method.as_ref())),
        ("at stake", optional(assumption.blast_radius.as_ref())),
        ("source", optional(assumption.source.as_ref())),
        ("tasks", joined(&assumption.tasks)),
    ];

    let mut lines = vec![headline(reply)];
    for (label, value) in fields {
        if !value.is_empty() {
            lines.push(format!("  {} {value}", paint(DIM, format!("{label:9}"))));
        }
    }
    lines.extend(assumption.evidence.iter().map(evidence_section));
    lines.join("\n")
}

fn evidence_section(evidence: &Evidence) -> String {
    let action = if evidence.basis == Basis::Run { "ran it" } else { "read about it" };
    let result = if evidence.holds { "held" } else { "did not hold" };
    let heading = format!("{} {action} {}, and it {result}", evidence.by, ago(evidence.at));
    format!("\n{}\n{}", paint(BOLD, heading), block(&evidence.text, 2))
}

pub fn list(assumptions: &[Assumption]) -> String {
    if assumptions.is_empty() {
        return "No assumptions. `crewbus assumption add ID CLAIM` records one.".to_owned();
    }
    let rows = assumptions.iter().map(|assumption| {
        [
            assumption.id.to_string(),
            assumption.state.to_string(),
            optional(assumption.verified_at.map(ago)),
            assumption.tasks.len().to_string(),
            assumption.claim.clone(),
        ]
    });
    table(["ID", "STATE", "LAST RUN", "TASKS", "CLAIM"], rows)
}
