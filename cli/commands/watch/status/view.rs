//! The status, for a terminal.

use std::time::Duration;

use crewbus_protocol::{Name, format_duration, lease::Leases, mail::Conflict, pluralize};
use crewbus_views::text::{ago, joined};

use super::Status;
use crate::{
    commands::tasks::lease::describe_all,
    output::{BOLD, DIM, GOOD, WARN, paint, sanitize_line, table, wrap},
};

/// How many rows of each list a person is shown.
const ROWS: usize = 20;

fn more(total: usize, command: &str) -> Option<String> {
    (total > ROWS).then(|| paint(DIM, format!("…and {} more: {command}", total - ROWS)))
}

pub fn describe(status: &Status) -> String {
    let mut lines = vec![if status.needs_you.is_empty() {
        paint(GOOD, "Nothing needs you.")
    } else {
        paint(WARN.bold(), "Needs you")
    }];
    for need in status.needs_you.iter().take(ROWS) {
        lines.push(wrap(&format!("  {:8}  {}", need.kind, sanitize_line(&need.summary)), 12));
        lines.push(format!("{:12}{}", "", paint(DIM, sanitize_line(&need.next))));
    }
    lines.extend(more(status.needs_you.len(), "crewbus chief, crewbus task list"));
    let warnings = status.warnings.iter().take(ROWS);
    lines.extend(
        warnings.map(|warning| wrap(&format!("{} {}", paint(WARN.bold(), "Warning:"), sanitize_line(warning)), 9)),
    );

    let counts: Vec<_> =
        status.tasks.iter().filter(|(_, n)| **n > 0).map(|(state, n)| format!("{n} {state}")).collect();
    let counts = if counts.is_empty() {
        "none yet; add one with `crewbus task add TITLE`".to_owned()
    } else {
        counts.join(", ")
    };
    lines.push(format!("\n{} {counts}", paint(BOLD, "Tasks:")));
    if !status.unread.is_empty() {
        lines.push(format!(
            "{} {}",
            paint(BOLD, "Unread mail:"),
            joined(status.unread.iter().map(|(name, n)| format!("{name} {n}")))
        ));
    }
    if !status.paused.is_empty() {
        lines.push(format!("{} {}", paint(BOLD, "Paused:"), joined(&status.paused)));
    }
    for flaky in status.flaky.iter().take(ROWS) {
        let often = format!("{}, last {}", pluralize(flaky.count as usize, "time"), ago(flaky.last_at));
        lines.push(format!(
            "{} {} failed and passed on one commit ({often})",
            paint(WARN.bold(), "Flaky:"),
            sanitize_line(&flaky.check)
        ));
    }
    for Conflict { between: [a, b], resources } in &status.conflicts {
        lines.push(format!("{} {a} and {b}, over {}", paint(WARN.bold(), "Conflict:"), joined(resources)));
    }
    for [a, b] in &status.loops {
        let stopped =
            format!("{a} and {b} kept answering each other with nothing done; a message from you lets them go on");
        lines.push(format!("{} {stopped}", paint(WARN.bold(), "Stopped:")));
    }
    lines.extend(describe_agents(status));
    if !status.leases.is_empty() || !status.waiters.is_empty() {
        let (leases, waiters) =
            (status.leases.iter().take(ROWS).cloned().collect(), status.waiters.iter().take(ROWS).cloned().collect());
        lines.push(format!("\n{}", describe_all(&Leases { leases, waiters, cursor: None })));
        lines.extend(more(status.leases.len(), "crewbus lease list"));
    }
    lines.join("\n")
}

/// An agent with a claim is shown even if it never reports.
fn describe_agents(status: &Status) -> Vec<String> {
    let doing = |agent: &str| {
        let own =
            status.claimed.iter().filter(|card| card.holder.as_ref().is_some_and(|holder| holder.as_str() == agent));
        joined(own.map(|card| {
            format!(
                "{} {}{}",
                card.id,
                card.title,
                card.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default()
            )
        }))
    };
    let mut rows: Vec<_> = status
        .agents
        .iter()
        .map(|agent| {
            let unusual = [&agent.health, &agent.governance]
                .into_iter()
                .filter(|state| !matches!(state.as_str(), "healthy" | "normal"));
            let state = joined(
                [&agent.lifecycle]
                    .into_iter()
                    .chain(agent.lifecycle_reason.iter().filter(|_| !agent.is_present()))
                    .chain(unusual),
            );
            let doing = Some(doing(&agent.agent_id))
                .filter(|text| !text.is_empty())
                .map(|tasks| match agent.last_activity() {
                    Some(at) => format!("{tasks} (last active {})", ago(at)),
                    None => tasks,
                })
                .or(agent.activity.clone())
                .unwrap_or_default();
            [
                agent.agent_id.clone(),
                state,
                format!("{} ago", format_duration(Duration::from_secs_f64(agent.last_event_age_sec))),
                doing,
            ]
        })
        .collect();
    for holder in status.claimed.iter().filter_map(|card| card.holder.as_ref()).map(Name::as_str) {
        if !rows.iter().any(|[agent, ..]| agent == holder) {
            rows.insert(0, [holder.to_owned(), "not reporting".to_owned(), String::new(), doing(holder)]);
        }
    }
    let total = rows.len();
    let shown =
        (total > 0).then(|| format!("\n{}", table(["AGENT", "STATE", "HEARD", "DOING"], rows.into_iter().take(ROWS))));
    shown.into_iter().chain(more(total, "crewbus status --json")).collect()
}
