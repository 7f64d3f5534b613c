//! The seven audits. Each passes only on evidence, so with none it fails.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Label,
    eval::{AssertionClass, Run},
    liveness::{Liveness, Transition},
    pluralize,
    registry::DefinitionReply,
    tools::ToolStatus,
};
use crewbus_views::text::joined;
use serde::Serialize;
use serde_json::{Value, json};

use super::evidence::Evidence;

const NAMED: usize = 8;

#[derive(Serialize)]
pub struct Audit {
    pub name: &'static str,
    /// The lowest level that needs it.
    pub level: u8,
    pub passed: bool,
    pub summary: String,
    pub needs: Vec<String>,
    pub evidence: Value,
}

fn audit(
    name: &'static str,
    level: u8,
    summary: String,
    evidence: Value,
    needs: impl IntoIterator<Item = Option<String>>,
) -> Audit {
    let needs: Vec<_> = needs.into_iter().flatten().collect();
    Audit { name, level, passed: needs.is_empty(), summary, needs, evidence }
}

/// What is needed, if anyone or anything is at fault. `{}` stands for those.
fn for_any<T: std::fmt::Display>(faulty: impl IntoIterator<Item = T>, need: &str) -> Option<String> {
    let all = Vec::from_iter(faulty);
    let more = if all.len() > NAMED { format!(" and {} more", all.len() - NAMED) } else { String::new() };
    (!all.is_empty()).then(|| need.replace("{}", &(joined(all.iter().take(NAMED)) + &more)))
}

fn unless(is_so: bool, need: &str) -> Option<String> {
    (!is_so).then(|| need.to_owned())
}

fn names<'a>(all: &'a Evidence, is_faulty: impl Fn(&DefinitionReply) -> bool + 'a) -> impl Iterator<Item = &'a str> {
    all.agents.iter().filter(move |one| is_faulty(one)).map(|one| one.agent.agent_id.as_str())
}

fn any_agent(all: &Evidence) -> Option<String> {
    unless(!all.agents.is_empty(), "register an agent, with `crewbus agent apply`")
}

fn definitions(all: &Evidence) -> Audit {
    let has_no_file = |one: &DefinitionReply| one.agent.definition_path.is_none();
    let shown = |DefinitionReply { agent, .. }: &DefinitionReply| json!({ "agent_id": agent.agent_id, "definition_path": agent.definition_path, "format": agent.format, "revision": agent.revision });
    let summary = format!(
        "{} of {} defined in a file",
        all.agents.len() - names(all, has_no_file).count(),
        pluralize(all.agents.len(), "agent")
    );
    let need = for_any(names(all, has_no_file), "apply a file for {}; `crewbus agent export NAME` writes one");
    audit(
        "definitions",
        1,
        summary,
        json!({ "agents": Vec::from_iter(all.agents.iter().map(shown)) }),
        [any_agent(all), need],
    )
}

fn tools(all: &Evidence) -> Audit {
    let mut runtimes = BTreeMap::<_, BTreeSet<_>>::new();
    for row in all.calls.iter().filter(|row| row.calls > row.errors) {
        runtimes
            .entry(row.group.tool_id.as_deref())
            .or_default()
            .extend(row.group.runtime.as_deref().filter(|name| !name.is_empty()));
    }
    let of = |id: &str| runtimes.get(&Some(id)).cloned().unwrap_or_default();
    let callable: BTreeSet<_> =
        all.tools.iter().filter(|one| one.status != ToolStatus::Retired).map(|one| one.tool.tool_id.as_str()).collect();
    let shared = callable.iter().filter(|id| of(id).len() > 1).count();
    let named = all.agents.iter().flat_map(|one| &one.revision.definition.tool_set).map(|tool| tool.id());
    let shown = all.tools.iter().map(|one| {
        json!({ "tool_id": one.tool.tool_id, "version": one.tool.version, "status": one.status, "runtimes": of(one.tool.tool_id.as_str()), "consumed_by": one.consumed_by })
    });
    let needs = [
        unless(shared > 0, "have one tool called with success from two runtimes; see `crewbus tool publish`"),
        for_any(BTreeSet::from_iter(named).difference(&callable), "publish {}, or take that out of the tool sets"),
    ];
    let summary = format!("{}, {shared} called from two runtimes", pluralize(all.tools.len(), "tool"));
    audit("tools", 2, summary, json!({ "tools": Vec::from_iter(shown) }), needs)
}

fn prompts(all: &Evidence) -> Audit {
    let named = BTreeSet::from_iter(all.agents.iter().flat_map(|one| &one.revision.definition.prompt_set));
    let live = BTreeMap::from_iter(all.prompts.iter().filter_map(|one| Some((&one.prompt_id, one.live.as_ref()?))));
    let is_unmarked = |id: &&&Label| live.get(**id).is_some_and(|version| version.results.marks() == 0);
    let needs = [
        unless(!named.is_empty(), "name a prompt in an agent's prompt_set"),
        for_any(named.iter().filter(|id| !live.contains_key(**id)), "get {} live, with `crewbus prompt deploy`"),
        for_any(named.iter().filter(is_unmarked), "mark a decision that the live version of {} has served"),
        for_any(
            all.drift.iter().map(|one| &one.business_function),
            "build the prompts of {} on one base; see `crewbus prompt drift`",
        ),
    ];
    let summary = format!("{} named, {} live", pluralize(named.len(), "prompt"), live.len());
    audit(
        "prompts",
        2,
        summary,
        json!({ "prompts": named, "deployed": Vec::from_iter(live.values()), "drift": all.drift }),
        needs,
    )
}

fn evals(all: &Evidence) -> Audit {
    let graded = |run: &Run, classes: &[AssertionClass]| -> usize {
        classes.iter().filter_map(|class| run.assertions.get(class)).map(|tally| tally.passed + tally.failed).sum()
    };
    let behavioural = |run: &Run| graded(run, &[AssertionClass::Lexical, AssertionClass::Judge]);
    let uncovered = all.agents.iter().flat_map(|one| {
        let ids = one.revision.definition.features.iter().map(|feature| &feature.feature_id);
        ids.filter(|id| !all.runs_of(one).any(|run| run.features.contains_key(*id)))
    });
    let runs = Vec::from_iter(all.agents.iter().flat_map(|one| all.runs_of(one)));
    let needs = [
        any_agent(all),
        for_any(
            names(all, |one| all.runs_of(one).all(|run| behavioural(run) == 0)),
            "run a suite with lexical or judge assertions whose agent_id is {}",
        ),
        for_any(uncovered, "give the feature {} a case"),
        for_any(runs.iter().filter(|run| !run.gate_passed).map(|run| &run.suite), "make {} pass"),
        for_any(names(all, |one| !one.agent.staged_tools.is_empty()), "run the suite of {} for its staged tools"),
    ];
    let (ours, plumbing): (usize, usize) = (
        runs.iter().map(|run| behavioural(run)).sum(),
        runs.iter().map(|run| graded(run, &[AssertionClass::Structural])).sum(),
    );
    let summary =
        format!("{}, with {ours} behavioural and {plumbing} structural assertions", pluralize(runs.len(), "suite"));
    audit("evals", 3, summary, json!({ "runs": runs }), needs)
}

fn coordination(all: &Evidence) -> Audit {
    let unprotected =
        Vec::from_iter(all.policies.unprotected.iter().filter(|class| class.written).map(|class| &class.entity_class));
    let records =
        Vec::from_iter(all.coordinated.iter().map(|event| json!({ "kind": event.kind, "cursor": event.cursor })));
    let summary =
        format!("classes of entity: {} with a policy, {} without", all.policies.policies.len(), unprotected.len());
    let evidence = json!({ "policies": all.policies.policies, "unprotected": unprotected, "records": records });
    let needs = [
        any_agent(all),
        unless(!records.is_empty(), "have an agent take a lease or a task, or write an entity"),
        for_any(unprotected, "give {} a policy, with `crewbus policy set`"),
    ];
    audit("coordination", 3, summary, evidence, needs)
}

fn observability(all: &Evidence) -> Audit {
    let is_of = |agent: &Option<String>, one: &DefinitionReply| agent.as_deref() == Some(one.agent.agent_id.as_str());
    let has_tokens = |one: &DefinitionReply| {
        all.costs.iter().any(|row| is_of(&row.group.agent_id, one) && row.tokens_in + row.tokens_out > 0)
    };
    let (decisions, marks) = all
        .results
        .iter()
        .fold((0, 0), |(decisions, marks), row| (decisions + row.counts.decisions, marks + row.counts.marks()));
    let unpriced = all.costs.iter().filter(|row| row.unpriced_tokens > 0).filter_map(|row| row.group.agent_id.as_ref());
    let needs = [
        unless(marks > 0, "have a decision recorded and marked; see `crewbus decisions`"),
        for_any(
            names(all, |one| one.agent.last_decision_at.is_some() && !has_tokens(one)),
            "report the tokens of {}; see `crewbus usage record`",
        ),
        for_any(unpriced, "give a price to the models of {}, with `crewbus price set`"),
    ];
    let summary = format!(
        "{}, {marks} marked; tokens of {}",
        pluralize(decisions as usize, "decision"),
        pluralize(names(all, has_tokens).count(), "agent")
    );
    audit(
        "observability",
        3,
        summary,
        json!({ "cost_by_agent": all.costs, "corrections_by_agent": all.results }),
        needs,
    )
}

fn liveness(all: &Evidence) -> Audit {
    let (mut last, mut unlawful) = (BTreeMap::<&str, Transition>::new(), Vec::new());
    for event in &all.transitions {
        let Ok(step) = serde_json::from_value::<Transition>(serde_json::json!(event)) else { continue };
        // An archive may have taken an agent's first records.
        let follows = last.get(event.agent_id.as_str()).is_none_or(|before| before.to_state == step.from_state);
        if !follows
            || step.trigger.next_state(step.from_state) != Some(step.to_state)
            || step.trigger.requires_person() && step.reviewer.is_none()
        {
            unlawful.push(&event.cursor);
        }
        last.insert(&event.agent_id, step);
    }
    let recorded = |name: &str| last.get(name).map(|step| step.to_state);
    let astray = all
        .registered
        .iter()
        .filter(|agent| recorded(agent.agent_id.as_str()).is_some_and(|state| state != agent.liveness));
    let is_leak =
        |name: &str, at| last.get(name).is_some_and(|step| step.to_state == Liveness::Disabled && step.timestamp <= at);
    let leaking = BTreeSet::from_iter(
        all.leaks.iter().filter(|event| is_leak(&event.agent_id, event.ts)).map(|event| &event.agent_id),
    );
    let states = BTreeMap::from_iter(all.registered.iter().map(|agent| (&agent.agent_id, agent.liveness)));
    let evidence = json!({ "states": states, "transitions": all.transitions.len(), "unlawful": unlawful, "spending_while_disabled": leaking });
    let needs = [
        any_agent(all),
        for_any(unlawful, "the records at {} are not in the table of transitions; run `crewbus ledger verify`"),
        for_any(
            astray.map(|agent| &agent.agent_id),
            "the state of {} is not that of its last record; run the audit again",
        ),
        for_any(leaking, "stop {} from spending while disabled, and then enable or retire it"),
    ];
    audit(
        "liveness",
        3,
        format!("{}, {}", pluralize(states.len(), "state"), pluralize(all.transitions.len(), "transition")),
        evidence,
        needs,
    )
}

pub fn run(all: &Evidence) -> [Audit; 7] {
    [definitions, tools, prompts, evals, coordination, observability, liveness].map(|check| check(all))
}
