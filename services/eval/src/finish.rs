//! Ends a run: works out its verdict, and tells the services that wait for it.

use crewbus_protocol::{
    ServiceName,
    eval::{Case, CaseResult, CaseState, Event, Run, Start},
    pluralize,
    prompts::Gate,
    service_message::ServiceMessage,
};
use crewbus_replica::Context;

use crate::{
    calibration::calibrate,
    state::{Baseline, Evals, Grade, Grades, OpenRun, add_to_counts},
};

/// The most cases that a run lists as regressions, and the most that it lists as stale.
const MAX_LISTED_CASES: usize = 50;
/// A case whose score falls by more than this has regressed, even if it still passes.
const MAX_SCORE_DROP: f64 = 0.1;
/// A case is stale once the prompt is more than this many versions ahead of the one that it was written for.
const MAX_VERSIONS_BEHIND: u32 = 2;

/// Whether a run has passed, and why.
struct Verdict {
    passed: bool,
    summary: String,
}

/// Ends a run before all its cases have results. It gates nothing, and does not become a baseline.
pub fn abort_run(open: &OpenRun, reason: &str, cx: &mut Context<Evals>) {
    let run = Run { ended_at: Some(cx.now.wall), verdict: reason.to_owned(), ..open.run.clone() };
    cx.record_for(open.payer(), Event::EvalRun { run: Box::new(run), is_baseline: false });
}

impl Evals {
    /// Ends a run whose cases all have results. `last_results` were recorded by this decision, so `open` does not
    /// include them yet.
    pub(crate) fn finish_run(&self, open: &OpenRun, last_results: &[CaseResult], cx: &mut Context<Self>) {
        let request = &open.request;
        let mut run = open.run.clone();
        let mut grades = open.grades.clone();
        for result in last_results {
            add_to_counts(&mut run, &request.cases[result.index], result);
            grades.insert(result.index, Grade::of(result));
        }

        let verdict = match &request.calibrates {
            Some(judge) => record_calibration(judge, &request.cases, &grades, cx),
            None => suite_verdict(&run, request, &grades),
        };
        let baseline = self.baselines.get(&request.suite);
        run.regressions = regressed_case_ids(&request.cases, &grades, baseline);
        run.stale = stale_case_ids(request);
        run.ended_at = Some(cx.now.wall);
        run.gate_passed = verdict.passed;
        run.verdict = verdict.summary;

        if open.is_gate {
            send_gate_result(&run, request, cx);
        }
        let is_baseline = becomes_baseline(open, baseline);
        cx.record_for(open.payer(), Event::EvalRun { run: Box::new(run), is_baseline });
    }
}

/// Records how accurate the judge was. The run passes if that is accurate enough.
fn record_calibration(judge: &str, examples: &[Case], grades: &Grades, cx: &mut Context<Evals>) -> Verdict {
    let calibration = calibrate(judge, examples, grades, cx);
    let percent = calibration.accuracy * 100.0;
    let required_percent = cx.crew.thresholds().judge_accuracy * 100.0;
    let verdict = Verdict {
        passed: calibration.may_gate,
        summary: format!("its accuracy is {percent:.0}%, and a judge needs {required_percent:.0}%"),
    };

    cx.record(Event::JudgeCalibrated { judge: calibration });
    verdict
}

fn suite_verdict(run: &Run, request: &Start, grades: &Grades) -> Verdict {
    match reason_for_failure(run, request, grades) {
        Some(reason) => Verdict { passed: false, summary: reason },
        None => Verdict { passed: true, summary: format!("{} of {} passed", run.passed, pluralize(run.cases, "case")) },
    }
}

/// Why the run does not pass the gate, if it does not.
fn reason_for_failure(run: &Run, request: &Start, grades: &Grades) -> Option<String> {
    if run.critical > 0 {
        return Some(format!("{} failed critically", pluralize(run.critical, "case")));
    }
    if run.errors > 0 {
        return Some(format!("{} met an error", pluralize(run.errors, "case")));
    }

    // A run that tests a prompt or an agent must check everything. Any other run only reports what it skipped.
    if request.prompt.is_some() || request.agent_id.is_some() {
        if run.skipped > 0 {
            return Some(format!("{} could not be checked", pluralize(run.skipped, "case")));
        }
        if run.assertions.values().any(|tally| tally.skipped > 0) {
            return Some("an assertion could not be checked".to_owned());
        }
    }

    let has_evidence = grades
        .iter()
        .any(|(&index, grade)| grade.state == CaseState::Passed && !request.cases[index].assertions.is_empty());
    if !has_evidence {
        return Some("no case passed an assertion, so there is no evidence".to_owned());
    }
    None
}

/// The cases that passed in the baseline, and have now failed or scored much lower.
fn regressed_case_ids(cases: &[Case], grades: &Grades, baseline: Option<&Baseline>) -> Vec<String> {
    let Some(baseline) = baseline else { return Vec::new() };

    let mut case_ids = Vec::new();
    for (&index, grade) in grades {
        let case_id = &cases[index].eval_id;
        let Some(&old_score) = baseline.passed_scores.get(case_id) else { continue };
        let has_score_dropped = match (old_score, grade.score) {
            (Some(old), Some(new)) => new < old - MAX_SCORE_DROP,
            _ => false,
        };
        if grade.state == CaseState::Failed || has_score_dropped {
            case_ids.push(case_id.clone());
        }
        if case_ids.len() == MAX_LISTED_CASES {
            break;
        }
    }
    case_ids
}

/// The cases that were written for a much earlier version of the prompt.
fn stale_case_ids(request: &Start) -> Vec<String> {
    let Some(prompt) = &request.prompt else { return Vec::new() };

    let is_stale = |written_for: u32| written_for.saturating_add(MAX_VERSIONS_BEHIND) < prompt.version;
    let stale_cases = request.cases.iter().filter(|case| case.prompt_version.is_some_and(is_stale));
    stale_cases.take(MAX_LISTED_CASES).map(|case| case.eval_id.clone()).collect()
}

/// Tells the `prompts` service how the tested prompt did, and the `registry` how the tested agent did.
fn send_gate_result(run: &Run, request: &Start, cx: &mut Context<Evals>) {
    if let Some(prompt) = &request.prompt {
        let gate = Gate {
            run_id: run.run_id,
            passed: run.gate_passed,
            summary: run.verdict.clone(),
            file: request.file.clone(),
        };
        cx.send_message(ServiceName::Prompts, ServiceMessage::PromptGated { prompt: prompt.clone(), gate });
    }

    if let Some(agent) = &request.agent_id
        && let Some(revision) = request.revision
    {
        let started_at = Some(run.started_at);
        let result = ServiceMessage::AgentGated { name: agent.clone(), revision, failed: !run.gate_passed, started_at };
        cx.send_message(ServiceName::Registry, result);
    }
}

/// Whether the run replaces its suite's baseline.
fn becomes_baseline(open: &OpenRun, current: Option<&Baseline>) -> bool {
    if open.request.calibrates.is_some() {
        return false;
    }
    if open.is_gate {
        return true;
    }
    // The audit takes a baseline that tests an agent as evidence about that agent. A run that the Chief did not start
    // must not be mistaken for such evidence, or replace it.
    let replaces_test_of_agent = current.is_some_and(|baseline| baseline.run.tested.is_some());
    open.request.agent_id.is_none() && !replaces_test_of_agent
}
