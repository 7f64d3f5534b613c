//! `crewbus status`: what needs the Chief, and then what the crew is doing.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use crewbus_protocol::{
    Name,
    delegation::{Board, Card, Watch},
    escalation::{self, Escalation},
    lease::{self, Lease, Leases, Waiter},
    mail::{Conflict, Summary},
    registry, spoken,
    status::{self, Snapshot},
    task::TaskState,
};
use serde::Serialize;

use super::lease::describe_all;
use crate::{
    output::{BOLD, DIM, GOOD, WARN, joined, line, paint, table, wrap},
    session::{Intent, Session},
};

/// How many rows of each list a person is shown.
const ROWS: usize = 20;

#[derive(Serialize)]
struct Status {
    needs_you: Vec<Need>,
    tasks: BTreeMap<TaskState, usize>,
    agents: Vec<Snapshot>,
    paused: Vec<Name>,
    claimed: Vec<Card>,
    leases: Vec<Lease>,
    waiters: Vec<Waiter>,
    unread: BTreeMap<Name, usize>,
    conflicts: Vec<Conflict>,
}

#[derive(Serialize)]
struct Need {
    /// `decision`, `review` or `stuck`.
    kind: &'static str,
    id: String,
    summary: String,
    /// The command that deals with it.
    next: String,
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

fn needs(mut escalations: Vec<Escalation>, board: &Board) -> Vec<Need> {
    escalations.sort_by_key(|escalation| escalation.raised_at);
    let decisions = escalations.iter().map(|Escalation { question, .. }| Need {
        kind: "decision",
        id: question.escalation_id.to_string(),
        summary: format!(
            "{} asks: {} [{}]",
            question.from_agent,
            question.situation.summary,
            question.labels().join(" / ")
        ),
        next: format!("crewbus decide {} LABEL", question.short_id()),
    });
    let task = |kind, card: &Card, verb: &str, flags: &str| Need {
        kind,
        id: card.id.to_string(),
        summary: format!("{} ({}): {}", card.id, card.title, card.note.as_deref().unwrap_or_default()),
        next: format!("crewbus task {verb} {}{flags}", quoted(card.id.as_str())),
    };
    let reviews = board.to_review.iter().map(|card| task("review", card, "verify", " --pass --evidence TEXT"));
    decisions.chain(reviews).chain(board.stuck.iter().map(|card| task("stuck", card, "reopen", ""))).collect()
}

pub async fn run(session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let (whole_board, all_leases) = (Watch::default(), lease::List::default());
    let (board, escalations, agents, registered, mail, Leases { leases, waiters, .. }) = tokio::try_join!(
        client.call(&whole_board),
        client.all(|cursor| escalation::List { all: false, cursor }),
        client.all(|cursor| status::List { cursor }),
        client.all(|cursor| registry::List { cursor }),
        client.call(&Summary {}),
        client.call(&all_leases),
    )?;
    let paused = registered.into_iter().filter(|agent| agent.paused).map(|agent| agent.agent_id).collect();
    let (needs_you, Board { tasks, claimed, .. }) = (needs(escalations, &board), board);
    session.show(
        &Status {
            needs_you,
            tasks,
            agents,
            paused,
            claimed,
            leases,
            waiters,
            unread: mail.unread,
            conflicts: mail.conflicts,
        },
        describe,
    )
}

fn more(total: usize, command: &str) -> Option<String> {
    (total > ROWS).then(|| paint(DIM, format!("…and {} more: {command}", total - ROWS)))
}

fn describe(status: &Status) -> String {
    let mut lines = vec![if status.needs_you.is_empty() {
        paint(GOOD, "Nothing needs you.")
    } else {
        paint(WARN.bold(), "Needs you")
    }];
    for need in status.needs_you.iter().take(ROWS) {
        lines.push(wrap(&format!("  {:8}  {}", need.kind, line(&need.summary)), 12));
        lines.push(format!("{:12}{}", "", paint(DIM, line(&need.next))));
    }
    lines.extend(more(status.needs_you.len(), "crewbus escalations, crewbus task list"));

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
    for Conflict { between: [a, b], resources } in &status.conflicts {
        lines.push(format!("{} {a} and {b}, over {}", paint(WARN.bold(), "Conflict:"), joined(resources)));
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

/// Those in trouble first, and those who have gone last. An agent with a claim is shown even if it never reports.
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
    let mut agents: Vec<_> = status.agents.iter().collect();
    agents.sort_by_key(|agent| (!agent.monitored, agent.is_present()));
    let mut rows: Vec<_> = agents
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
                .or(agent.activity.clone())
                .unwrap_or_default();
            [
                agent.agent_id.clone(),
                state,
                format!("{} ago", spoken(Duration::from_secs_f64(agent.last_event_age_sec))),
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
