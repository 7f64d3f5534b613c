//! What needs the Chief, and what keeps work from moving.

use std::collections::BTreeSet;

use crewbus_protocol::capability::{JUDGE_CAPABILITY, WORK_CAPABILITY};
use crewbus_protocol::{
    Name,
    delegation::{Board, TaskSummary},
    entity::{Policies, Proposal},
    liveness::Liveness,
    pluralize, registry, shorten,
    status::Snapshot,
};
use serde::Serialize;

use crate::{
    questions::{OpenQuestion, asked_by},
    text::joined,
};

#[derive(Serialize)]
pub struct Need {
    /// `decision`, `review`, `question`, `stuck`, `proposal`, `policy`, `agent` or `gap`.
    pub kind: &'static str,
    id: String,
    pub summary: String,
    /// The command that deals with it.
    pub next: String,
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// A task that a question is about is not listed again.
pub fn needs(items: &[OpenQuestion], board: &Board, policies: &Policies) -> Vec<Need> {
    let decisions = items.iter().map(|OpenQuestion { escalation, .. }| (escalation, &escalation.question)).map(
        |(escalation, question)| Need {
            kind: "decision",
            id: question.escalation_id.to_string(),
            summary: format!(
                "{} asks: {} [{}]",
                asked_by(escalation),
                question.situation.summary,
                question.labels().join(" / ")
            ),
            next: format!("crewbus decide {} LABEL", question.short_id()),
        },
    );
    let task = |kind, card: &TaskSummary, verb: &str, flags: &str| Need {
        kind,
        id: card.id.to_string(),
        summary: format!("{} ({}): {}", card.id, card.title, card.note.as_deref().unwrap_or_default()),
        next: format!("crewbus task {verb} {}{flags}", quoted(card.id.as_str())),
    };
    let asked_about: BTreeSet<_> = items.iter().flat_map(|item| &item.escalation.question.affects).collect();
    let is_unasked = |card: &&TaskSummary| !asked_about.contains(&card.id);
    let reviews =
        board.to_review.iter().filter(is_unasked).map(|card| task("review", card, "verify", " --pass --evidence TEXT"));
    let stuck = board.stuck.iter().filter(is_unasked).map(|card| match card.is_asking {
        true => task("question", card, "reply", " TEXT"),
        false => task("stuck", card, "reopen", ""),
    });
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
pub fn warnings(board: &Board, agents: &[Snapshot], paused: &[Name]) -> Vec<String> {
    let is_paused = |agent: &Snapshot| paused.iter().any(|name| name.as_str() == agent.agent_id);
    let live: Vec<_> = agents
        .iter()
        .filter(|agent| agent.is_present() && !is_paused(agent) && agent.governance != "quarantined")
        .collect();
    let lacks = |capability: &str| !live.iter().any(|agent| agent.capabilities.iter().any(|own| own == capability));
    let is_away = |name: &&Name| !name.is_chief() && !live.iter().any(|agent| agent.agent_id == name.as_str());
    let mut warnings = Vec::new();
    if board.wants_any_worker && lacks(WORK_CAPABILITY) {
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
    if !board.to_judge.is_empty() && lacks(JUDGE_CAPABILITY) {
        warnings.push("work is submitted, and no judge is live; run `crewbus start`, or `crewbus judge`".to_owned());
    }
    let held = pluralize(board.held.len(), "submission");
    warnings.extend(
        board.red_bases.iter().map(|red| format!("the base is red, which holds {held} until {} mends it", red.id)),
    );
    warnings
}

/// Lower for an agent that more needs looking at. Up to [`IN_TROUBLE`], it will not get better by itself.
pub fn attention(agent: &Snapshot) -> u8 {
    match (agent.lifecycle.as_str(), agent.health.as_str(), agent.governance.as_str()) {
        _ if agent.guardrail_gap => 0,
        // Telemetry simply stops when a program has nothing to do.
        ("unreachable" | "crashed", ..) if !agent.is_inferred() => 1,
        (.., "quarantined" | "policy-violation" | "under-review") if agent.monitored => 2,
        ("offline" | "unreachable", ..) => 9,
        (_, "stalled" | "auth-error" | "quota-exhausted" | "unhealthy", _) => 3,
        (_, health, governance) if health != "healthy" || governance != "normal" => 4,
        _ if agent.tasks.values().any(|state| ["input-required", "auth-required"].contains(&state.as_str())) => 5,
        _ if agent.peer_reports.values().any(|report| report.state != "healthy") => 5,
        ("busy" | "at-capacity", ..) => 6,
        _ => 7,
    }
}

const IN_TROUBLE: u8 = 3;

/// A paused agent is one that the Chief knows about.
pub fn stuck_agents(agents: &[Snapshot], paused: &[Name]) -> Vec<Need> {
    let is_paused = |agent: &Snapshot| paused.iter().any(|name| name.as_str() == agent.agent_id);
    let need = |agent: &Snapshot| {
        let (id, word) = (&agent.agent_id, quoted(&agent.agent_id));
        let because = |reason: Option<&String>| reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let (state, next) = match agent.governance_history.last().filter(|_| attention(agent) == 2) {
            Some(last) => {
                (format!("{}, set by {}{}", last.to, last.by, because(last.reason.as_ref())), "agent release")
            }
            None if !agent.is_present() => {
                (format!("{}{}", agent.lifecycle, because(agent.lifecycle_reason.as_ref())), "agent dismiss")
            }
            None => (agent.health.clone(), "log --agent"),
        };
        let (kind, gap) =
            if agent.guardrail_gap { ("gap", ", and what it guards is unwatched") } else { ("agent", "") };
        Need { kind, id: id.clone(), summary: format!("{id} is {state}{gap}"), next: format!("crewbus {next} {word}") }
    };
    agents.iter().filter(|agent| attention(agent) <= IN_TROUBLE && !is_paused(agent)).map(need).collect()
}

/// The agents that the registry has lowered or stopped.
pub fn standing(registered: &[registry::Agent]) -> impl Iterator<Item = String> {
    let state = |agent: &registry::Agent| match agent.liveness {
        Liveness::Active => agent.over_budget.as_ref().map(|_| "stopped by a budget"),
        other => Some(other.as_str()),
    };
    ["disabled", "degraded", "stopped by a budget"].into_iter().filter_map(move |wanted| {
        let names = registered.iter().filter(|agent| state(agent) == Some(wanted)).map(|agent| &agent.agent_id);
        let names = crewbus_protocol::shorten(&joined(names), 200);
        (!names.is_empty()).then(|| format!("{wanted}: {names}; `crewbus agent show NAME` says why"))
    })
}

pub fn describe_proposal(Proposal { entity, value, reason, by, .. }: &Proposal) -> String {
    let reason = reason.as_ref().map(|reason| format!(" ({})", shorten(reason, 200))).unwrap_or_default();
    format!("{by} proposes {} for {entity}{reason}", shorten(&value.to_string(), 200))
}
