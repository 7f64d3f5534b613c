//! The `evals` audit: every agent's behaviour, and each of its features, is tested by a suite that passes.

use crewbus_protocol::{
    eval::{AssertionClass, Run},
    pluralize,
};
use serde_json::json;

use super::{Audit, Fixes};
use crate::audit::evidence::Evidence;

const LEVEL: u8 = 3;

pub fn audit(evidence: &Evidence) -> Audit {
    let runs: Vec<_> = evidence.agents.iter().flat_map(|defined| evidence.eval_runs_of(defined)).collect();
    let untested_agents =
        evidence.agents_where(|defined| evidence.eval_runs_of(defined).all(|run| behavioural_assertions(run) == 0));
    let failing_suites = runs.iter().filter(|run| !run.gate_passed).map(|run| &run.suite);
    let agents_with_staged_tools = evidence.agents_where(|defined| defined.agent.has_staged_changes());
    let mut untested_features = Vec::new();
    for defined in &evidence.agents {
        for feature in &defined.revision.definition.features {
            if !evidence.eval_runs_of(defined).any(|run| run.features.contains_key(&feature.feature_id)) {
                untested_features.push(&feature.feature_id);
            }
        }
    }

    let mut fixes = Fixes::default();
    fixes.require_an_agent(evidence);
    fixes.add_for(untested_agents, |agents| {
        format!("run a suite with lexical or judge assertions whose agent_id is {agents}")
    });
    fixes.add_for(untested_features, |features| format!("give the feature {features} an eval case"));
    fixes.add_for(failing_suites, |suites| format!("make {suites} pass"));
    fixes.add_for(agents_with_staged_tools, |agents| format!("run the suite of {agents} for its staged tools"));

    let suites = pluralize(runs.len(), "suite");
    let behavioural: usize = runs.iter().map(|run| behavioural_assertions(run)).sum();
    let structural: usize = runs.iter().map(|run| graded_assertions(run, AssertionClass::Structural)).sum();
    let summary = format!("{suites}, with {behavioural} behavioural and {structural} structural assertions");
    Audit::new("evals", LEVEL, summary, fixes, json!({ "runs": runs }))
}

/// How many assertions tested what an answer says, and not only its shape.
fn behavioural_assertions(run: &Run) -> usize {
    graded_assertions(run, AssertionClass::Lexical) + graded_assertions(run, AssertionClass::Judge)
}

/// How many assertions of a class passed or failed.
fn graded_assertions(run: &Run, class: AssertionClass) -> usize {
    run.assertions.get(&class).map_or(0, |counts| counts.passed + counts.failed)
}
