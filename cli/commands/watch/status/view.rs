//! The status as text for a terminal.

use std::time::Duration;

use crewbus_protocol::{
    delegation::StackSummary, format_duration, lease::Leases, mail::Conflict, pluralize, status::Snapshot,
};
use crewbus_repo::stack::crew_branch;
use crewbus_views::{
    status::Status,
    text::{ago, in_parentheses, joined},
};

use crate::{
    commands::tasks::lease::describe_all,
    output::{BOLD, DIM, GOOD, WARN, paint, sanitize_line, table, wrap},
};

/// How many rows of each list are shown.
const MAX_ROWS: usize = 20;
/// The columns at which the text of a need, and of a warning, starts.
const NEED_COLUMN: usize = 12;
const WARNING_COLUMN: usize = "Warning: ".len();

pub fn describe(status: &Status) -> String {
    let mut sections = vec![describe_needs_and_warnings(status), describe_activity(status)];
    let agent_rows = agent_rows(status);
    if !agent_rows.is_empty() {
        sections.push(describe_agents(agent_rows));
    }
    if !status.leases.is_empty() || !status.waiters.is_empty() {
        sections.push(describe_leases(status));
    }
    sections.join("\n\n")
}

/// If a list has more than [`MAX_ROWS`], a line that gives the command for seeing the rest.
fn overflow_line(total_rows: usize, command: &str) -> Option<String> {
    (total_rows > MAX_ROWS).then(|| paint(DIM, format!("…and {} more: {command}", total_rows - MAX_ROWS)))
}

fn describe_needs_and_warnings(status: &Status) -> String {
    let heading =
        if status.needs_you.is_empty() { paint(GOOD, "Nothing needs you.") } else { paint(WARN.bold(), "Needs you") };
    let mut lines = vec![heading];
    for need in status.needs_you.iter().take(MAX_ROWS) {
        lines.push(wrap(&format!("  {:8}  {}", need.kind.as_str(), sanitize_line(&need.summary)), NEED_COLUMN));
        lines.push(" ".repeat(NEED_COLUMN) + &paint(DIM, sanitize_line(&need.command)));
    }
    lines.extend(overflow_line(status.needs_you.len(), "crewbus chief, crewbus task list"));

    for warning in status.warnings.iter().take(MAX_ROWS) {
        lines.push(wrap(&format!("{} {}", paint(WARN.bold(), "Warning:"), sanitize_line(warning)), WARNING_COLUMN));
    }
    lines.join("\n")
}

/// The counts of tasks and of unread mail, and anything unusual in how the crew is working.
fn describe_activity(status: &Status) -> String {
    let mut lines = vec![format!("{} {}", paint(BOLD, "Tasks:"), describe_task_counts(status))];
    for stack in status.stacks.iter().filter(|stack| stack.is_primary || stack.has_tasks()).take(MAX_ROWS) {
        lines.push(format!("{} {}", paint(BOLD, "Branch:"), sanitize_line(describe_stack(stack))));
    }
    if !status.unread.is_empty() {
        let counts = status.unread.iter().map(|(name, count)| format!("{name} {count}"));
        lines.push(format!("{} {}", paint(BOLD, "Unread mail:"), joined(counts)));
    }
    if !status.paused.is_empty() {
        lines.push(format!("{} {}", paint(BOLD, "Paused:"), joined(&status.paused)));
    }

    for flaky in status.flaky.iter().take(MAX_ROWS) {
        let label = paint(WARN.bold(), "Flaky:");
        let check = sanitize_line(&flaky.check);
        let times = pluralize(flaky.count as usize, "time");
        lines.push(format!("{label} {check} failed and passed on one commit ({times}, last {})", ago(flaky.last_at)));
    }
    for Conflict { between: [first, second], resources } in &status.conflicts {
        lines.push(format!("{} {first} and {second}, over {}", paint(WARN.bold(), "Conflict:"), joined(resources)));
    }
    for [first, second] in &status.loops {
        lines.push(format!(
            "{} {first} and {second} kept answering each other without getting any work done; send one of them a \
             message to let them continue",
            paint(WARN.bold(), "Stopped:")
        ));
    }
    lines.join("\n")
}

fn describe_stack(stack: &StackSummary) -> String {
    let mut text = match stack.unshipped {
        0 => format!("{}, with nothing to ship", stack.target()),
        count => format!("{}, with {} to ship on {}", stack.target(), pluralize(count, "task"), crew_branch(stack)),
    };
    if stack.handed_over > 0 {
        text += &format!("; {} handed over and not landed yet", stack.handed_over);
    }
    text
}

fn describe_task_counts(status: &Status) -> String {
    let mut counts = Vec::new();
    for (state, &count) in &status.tasks {
        if count > 0 {
            counts.push(format!("{count} {state}"));
        }
    }
    if counts.is_empty() { "none yet; add one with `crewbus task add TITLE`".to_owned() } else { counts.join(", ") }
}

struct AgentRow {
    agent: String,
    state: String,
    last_seen: String,
    doing: String,
}

fn describe_agents(rows: Vec<AgentRow>) -> String {
    let overflow = overflow_line(rows.len(), "crewbus status --json");
    let cells = rows.into_iter().take(MAX_ROWS).map(|row| [row.agent, row.state, row.last_seen, row.doing]);
    let mut lines = vec![table(["AGENT", "STATE", "LAST SEEN", "DOING"], cells)];
    lines.extend(overflow);
    lines.join("\n")
}

/// A row for each agent that reports its status, after one for each that holds a claim and does not.
fn agent_rows(status: &Status) -> Vec<AgentRow> {
    let mut rows = Vec::new();
    for agent in &status.agents {
        let silence = Duration::from_secs_f64(agent.last_event_age_sec);
        rows.push(AgentRow {
            agent: agent.agent_id.clone(),
            state: describe_state(agent),
            last_seen: format!("{} ago", format_duration(silence)),
            doing: describe_work(agent, status),
        });
    }

    for holder in status.claimed.iter().filter_map(|task| task.holder.as_ref()) {
        if rows.iter().any(|row| row.agent == holder.as_str()) {
            continue;
        }
        let row = AgentRow {
            agent: holder.to_string(),
            state: "not reporting".to_owned(),
            last_seen: String::new(),
            doing: describe_claims(holder.as_str(), status),
        };
        rows.insert(0, row);
    }
    rows
}

/// An agent's lifecycle, with the reason if it has gone, and its health and governance if they are unusual.
fn describe_state(agent: &Snapshot) -> String {
    let mut parts = vec![&agent.lifecycle];
    if !agent.is_present()
        && let Some(reason) = &agent.lifecycle_reason
    {
        parts.push(reason);
    }
    for state in [&agent.health, &agent.governance] {
        if !matches!(state.as_str(), "healthy" | "normal") {
            parts.push(state);
        }
    }
    joined(parts)
}

/// The tasks that an agent has claimed or, if it has none, the activity that it reports.
fn describe_work(agent: &Snapshot, status: &Status) -> String {
    let claims = describe_claims(&agent.agent_id, status);
    if claims.is_empty() {
        return agent.activity.clone().unwrap_or_default();
    }
    match agent.last_activity() {
        Some(active_at) => format!("{claims} (last active {})", ago(active_at)),
        None => claims,
    }
}

fn describe_claims(agent: &str, status: &Status) -> String {
    let mut claims = Vec::new();
    for task in &status.claimed {
        if task.holder.as_ref().is_some_and(|holder| holder.as_str() == agent) {
            claims.push(format!("{} {}{}", task.id, task.title, in_parentheses(task.note.as_ref())));
        }
    }
    joined(claims)
}

fn describe_leases(status: &Status) -> String {
    let leases = status.leases.iter().take(MAX_ROWS).cloned().collect();
    let waiters = status.waiters.iter().take(MAX_ROWS).cloned().collect();
    let mut lines = vec![describe_all(&Leases { leases, waiters, cursor: None })];
    lines.extend(overflow_line(status.leases.len(), "crewbus lease list"));
    lines.join("\n")
}
