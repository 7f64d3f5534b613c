//! Warnings about what keeps work from moving, other than a question for the Chief.

use crewbus_protocol::{
    Name,
    capability::{JUDGE_CAPABILITY, WORK_CAPABILITY},
    delegation::{Board, StackProblem, StackSummary},
    liveness::Liveness,
    pluralize, registry, shorten,
    status::Snapshot,
};

use crate::text::{in_parentheses, joined};

const MAX_NAME_LIST_CHARS: usize = 200;

/// Warns of tasks that wait for a worker or a judge that is not there, or for the base to be repaired.
pub fn about_waiting_work(board: &Board, unpaused_agents: &[&Snapshot], paused: &[Name]) -> Vec<String> {
    let live_agents: Vec<_> =
        unpaused_agents.iter().filter(|agent| agent.is_present() && agent.governance != "quarantined").collect();
    let any_live_agent_has =
        |wanted: &str| live_agents.iter().flat_map(|agent| &agent.capabilities).any(|capability| capability == wanted);
    let mut warnings = Vec::new();

    if board.wants_any_worker && !any_live_agent_has(WORK_CAPABILITY) {
        let remedy = if paused.is_empty() {
            "`crewbus start`, or `crewbus work NAME -- COMMAND`"
        } else {
            "`crewbus agent resume NAME`"
        };
        warnings.push(format!("tasks are ready, and no worker is live; run {remedy}"));
    }
    for name in &board.wants_workers {
        let is_live = live_agents.iter().any(|agent| agent.agent_id == name.as_str());
        if !is_live && !name.is_chief() {
            warnings.push(format!("a task waits for {name}, who is not live"));
        }
    }
    if !board.to_judge.is_empty() && !any_live_agent_has(JUDGE_CAPABILITY) {
        warnings.push("work is submitted, and no judge is live; run `crewbus start`, or `crewbus judge`".to_owned());
    }

    for repair in &board.red_bases {
        let held = pluralize(board.held.iter().filter(|task| task.base() == repair.base()).count(), "submission");
        warnings.push(format!(
            "the base is red (the crew's work so far fails a check), which holds back {held} until {} repairs it{}",
            repair.id,
            in_parentheses(repair.target.as_ref())
        ));
    }
    warnings
}

/// Warns of the stacks that cannot follow their branch, and of approved work that has not shipped yet.
pub fn about_stacks(stacks: &[StackSummary], unpaused_agents: &[&Snapshot]) -> Vec<String> {
    let is_live_judge =
        |agent: &&Snapshot| agent.is_present() && agent.capabilities.iter().any(|name| name == JUDGE_CAPABILITY);
    let has_judge = unpaused_agents.iter().any(is_live_judge);
    let mut warnings = Vec::new();
    for stack in stacks {
        let target = stack.target();
        let hold_reason = stack.hold_reason();
        if stack.approved_offer().is_some() && (hold_reason.is_some() || !has_judge) {
            let reason = hold_reason.as_deref().unwrap_or("no judge is live; run `crewbus ship` in its repository");
            warnings.push(format!("the approved work for {target} has not shipped yet, because {reason}"));
        } else if let Some(StackProblem::Error { cause }) = &stack.problem {
            warnings.push(format!("the crew cannot follow {target}: {cause}"));
        }
    }
    warnings
}

/// Warns of the agents that are disabled, degraded or over a budget, with one line for each of those states.
pub fn about_restricted_agents(registered: &[registry::Agent]) -> Vec<String> {
    let mut disabled = Vec::new();
    let mut degraded = Vec::new();
    let mut over_budget = Vec::new();
    for agent in registered {
        match agent.liveness {
            Liveness::Disabled => disabled.push(&agent.agent_id),
            Liveness::Degraded => degraded.push(&agent.agent_id),
            Liveness::Active if agent.over_budget.is_some() => over_budget.push(&agent.agent_id),
            Liveness::Active | Liveness::Retired => {}
        }
    }

    let mut warnings = Vec::new();
    for (state, names) in [("disabled", disabled), ("degraded", degraded), ("stopped by a budget", over_budget)] {
        if !names.is_empty() {
            let names = shorten(&joined(names), MAX_NAME_LIST_CHARS);
            warnings.push(format!("{state}: {names}; `crewbus agent show NAME` says why"));
        }
    }
    warnings
}
