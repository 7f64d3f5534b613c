//! `crewbus status`: what needs the Chief, and then what the crew is doing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use crewbus_protocol::{
    Name, count,
    delegation::{Board, Card, Flaky, Watch},
    entity::{ListPolicies, Policies},
    lease::{self, Lease, Leases, Waiter},
    mail::{Conflict, Summary},
    registry, spoken,
    status::{self, Snapshot},
    task::TaskState,
};
use serde::Serialize;

use super::{
    chief::{Item, inbox},
    entity::describe_proposal,
    escalation::asked_by,
    lease::describe_all,
};
use crate::{
    output::{BOLD, DIM, GOOD, WARN, ago, joined, line, paint, table, wrap},
    session::{Intent, Session},
    wrapper::{judge::JUDGE, work::WORK},
};

/// How many rows of each list a person is shown.
const ROWS: usize = 20;

#[derive(Serialize)]
struct Status {
    needs_you: Vec<Need>,
    warnings: Vec<String>,
    flaky: Vec<Flaky>,
    tasks: BTreeMap<TaskState, usize>,
    agents: Vec<Snapshot>,
    paused: Vec<Name>,
    claimed: Vec<Card>,
    leases: Vec<Lease>,
    waiters: Vec<Waiter>,
    unread: BTreeMap<Name, usize>,
    conflicts: Vec<Conflict>,
    loops: Vec<[Name; 2]>,
}

#[derive(Serialize)]
pub struct Need {
    /// `decision`, `review`, `stuck`, `proposal` or `policy`.
    pub kind: &'static str,
    id: String,
    pub summary: String,
    /// The command that deals with it.
    next: String,
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// A task that a question is about is not listed again.
pub fn needs(items: &[Item], board: &Board, policies: &Policies) -> Vec<Need> {
    let decisions =
        items.iter().map(|Item { escalation, .. }| (escalation, &escalation.question)).map(|(escalation, question)| {
            Need {
                kind: "decision",
                id: question.escalation_id.to_string(),
                summary: format!(
                    "{} asks: {} [{}]",
                    asked_by(escalation),
                    question.situation.summary,
                    question.labels().join(" / ")
                ),
                next: format!("crewbus decide {} LABEL", question.short_id()),
            }
        });
    let task = |kind, card: &Card, verb: &str, flags: &str| Need {
        kind,
        id: card.id.to_string(),
        summary: format!("{} ({}): {}", card.id, card.title, card.note.as_deref().unwrap_or_default()),
        next: format!("crewbus task {verb} {}{flags}", quoted(card.id.as_str())),
    };
    let asked_about: BTreeSet<_> = items.iter().flat_map(|item| &item.escalation.question.affects).collect();
    let is_unasked = |card: &&Card| !asked_about.contains(&card.id);
    let reviews =
        board.to_review.iter().filter(is_unasked).map(|card| task("review", card, "verify", " --pass --evidence TEXT"));
    let stuck = board.stuck.iter().filter(is_unasked).map(|card| task("stuck", card, "reopen", ""));
    let proposals = policies.proposals.iter().map(|proposal| Need {
        kind: "proposal",
        id: proposal.id.to_string(),
        summary: describe_proposal(proposal),
        next: format!("crewbus entity accept {}", proposal.id),
    });
    // Leases alone keep their holders apart. Writes with no policy do not.
    let unprotected = policies.unprotected.iter().filter(|class| class.written).map(|class| Need {
        kind: "policy",
        id: class.entity_class.clone(),
        summary: format!("{} write {}, which has no policy", joined(&class.writers), class.entity_class),
        next: format!("crewbus policy set {} POLICY", quoted(&class.entity_class)),
    });
    decisions.chain(reviews).chain(stuck).chain(proposals).chain(unprotected).collect()
}

/// What keeps tasks from moving, other than a question.
fn warnings(board: &Board, agents: &[Snapshot], paused: &[Name]) -> Vec<String> {
    let is_paused = |agent: &Snapshot| paused.iter().any(|name| name.as_str() == agent.agent_id);
    let live: Vec<_> = agents.iter().filter(|agent| agent.is_present() && !is_paused(agent)).collect();
    let lacks = |capability: &str| !live.iter().any(|agent| agent.capabilities.iter().any(|own| own == capability));
    let is_away = |name: &&Name| !name.is_chief() && !live.iter().any(|agent| agent.agent_id == name.as_str());
    let mut warnings = Vec::new();
    if board.wants_any_worker && lacks(WORK) {
        let cure = if paused.is_empty() {
            "`crewbus start`, or `crewbus work NAME -- COMMAND`"
        } else {
            "`crewbus agent resume NAME`"
        };
        warnings.push(format!("tasks are ready, and no worker is live; run {cure}"));
    }
    warnings.extend(
        board.wants_workers.iter().filter(is_away).map(|name| format!("a task waits for {name}, who is not live")),
    );
    if !board.to_judge.is_empty() && lacks(JUDGE) {
        warnings.push("work is submitted, and no judge is live; run `crewbus start`, or `crewbus judge`".to_owned());
    }
    let held = count(board.held.len(), "submission");
    warnings.extend(
        board.red_bases.iter().map(|red| format!("the base is red, which holds {held} until {} mends it", red.id)),
    );
    warnings
}

pub async fn run(session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let (whole_board, all_leases) = (Watch::default(), lease::List::default());
    let (board, items, policies, agents, registered, mail, Leases { leases, waiters, .. }) = tokio::try_join!(
        client.call(&whole_board),
        inbox(&client),
        client.call(&ListPolicies {}),
        client.all(|cursor| status::List { cursor }),
        client.all(|cursor| registry::List { cursor }),
        client.call(&Summary {}),
        client.call(&all_leases),
    )?;
    let paused: Vec<_> = registered.into_iter().filter(|agent| agent.paused).map(|agent| agent.agent_id).collect();
    let (needs_you, warnings) = (needs(&items, &board, &policies), warnings(&board, &agents, &paused));
    let Board { tasks, claimed, flaky, .. } = board;
    session.show(
        &Status {
            needs_you,
            warnings,
            flaky,
            tasks,
            agents,
            paused,
            claimed,
            leases,
            waiters,
            unread: mail.unread,
            conflicts: mail.conflicts,
            loops: mail.loops,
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
    lines.extend(more(status.needs_you.len(), "crewbus chief, crewbus task list"));
    let warnings = status.warnings.iter().take(ROWS);
    lines.extend(warnings.map(|warning| wrap(&format!("{} {}", paint(WARN.bold(), "Warning:"), line(warning)), 9)));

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
        let often = format!("{}, last {}", count(flaky.count as usize, "time"), ago(flaky.last_at));
        lines.push(format!(
            "{} {} failed and passed on one commit ({often})",
            paint(WARN.bold(), "Flaky:"),
            line(&flaky.check)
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
