//! Formats an entity and its history for a person to read.

use std::collections::VecDeque;

use crewbus_protocol::{
    Timestamp,
    entity::{EntityAction, EntityHistoryEntry, EntityReply, PolicyKind},
    ledger::LoggedEvent,
};
use crewbus_views::{
    events::describe_event,
    status::describe_proposal,
    text::{ago, lease_term},
};

use crate::output::{BOLD, WARN, paint, sanitize_line};

/// The entity's policy and value, and who holds it, waits for it or has proposed a value for it.
pub fn current_state(reply: &EntityReply) -> String {
    let policy = match &reply.policy {
        Some(policy) => policy.policy.as_str(),
        None if reply.entity.is_file() => PolicyKind::ExclusiveLock.as_str(),
        None => "no policy",
    };
    let mut lines = vec![format!("{} ({policy})", paint(BOLD, sanitize_line(&reply.entity)))];
    if reply.state.revision > 0 {
        lines.push(format!("  revision {}: {}", reply.state.revision, sanitize_line(&reply.state.value)));
    }
    for lease in &reply.leases {
        lines.push(format!("  {} holds it for {}", lease.holder, sanitize_line(lease_term(lease))));
    }
    for waiter in &reply.waiters {
        lines.push(format!("  {} waits for it", waiter.agent));
    }
    for proposal in &reply.proposals {
        lines.push(format!("  proposal {}: {}", proposal.id, sanitize_line(describe_proposal(proposal))));
    }
    if reply.competing {
        lines.push(format!("  {}", paint(WARN, "These proposals compete; accepting one rejects the others.")));
    }
    lines.join("\n")
}

struct HistoryLine {
    time: Timestamp,
    text: String,
}

/// The current state, and then the entity's writes, proposals and leases, oldest first.
pub fn with_history(reply: &EntityReply, lease_events: &VecDeque<LoggedEvent>) -> String {
    let mut history = Vec::new();
    for entry in &reply.state.history {
        history.push(HistoryLine { time: entry.at, text: format!("{} {}", entry.agent, describe_action(entry)) });
    }
    for event in lease_events {
        if let Some(description) = describe_event(event) {
            history.push(HistoryLine { time: event.ts, text: format!("{} {description}", event.agent_id) });
        }
    }
    history.sort_by_key(|line| line.time);

    let heading = if history.is_empty() { "Nobody has acted on it lately." } else { "History" };
    let mut lines = vec![current_state(reply), heading.to_owned()];
    for HistoryLine { time, text } in history {
        lines.push(format!("  {} {}", ago(time), sanitize_line(text)));
    }
    lines.join("\n")
}

fn describe_action(entry: &EntityHistoryEntry) -> String {
    match entry.action {
        EntityAction::Wrote => format!("wrote revision {}", entry.revision),
        EntityAction::WasRefused => "tried to write over a newer revision".to_owned(),
        EntityAction::Proposed => "made a proposal".to_owned(),
        EntityAction::Accepted => "accepted a proposal".to_owned(),
        EntityAction::Rejected => "rejected a proposal".to_owned(),
    }
}
