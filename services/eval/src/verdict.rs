//! What a run's results add up to: the gate's verdict, or a judge's accuracy.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Refusal, ServiceName,
    eval::{Case, CaseResult, CaseState, Event, JudgeCalibration, Run, Start},
    pluralize as counted,
    prompts::Gate,
    service_message::ServiceMessage,
};

use crate::{
    Cx, Evals,
    runs::{Graded, Open},
};

const LISTED: usize = 50;
/// Of each label. With fewer, a coin could pass too easily.
const EXAMPLES: usize = 5;
/// A judge's score that falls by more has regressed, though it may still pass.
const SLIP: f64 = 0.1;

pub(crate) fn check_examples(start: &Start) -> Result<(), Refusal> {
    let of = |label| start.cases.iter().filter(|case| case.label == Some(label)).count();
    match start.calibrates.is_some() && of(true).min(of(false)) < EXAMPLES {
        true => Err(Refusal::invalid(
            "examples",
            format!("give at least {EXAMPLES} that should pass, and {EXAMPLES} that should fail"),
        )),
        false => Ok(()),
    }
}

/// Adds a result to its run's counts.
pub(crate) fn count(run: &mut Run, case: &Case, result: &CaseResult) -> Graded {
    *match result.state {
        CaseState::Passed => &mut run.passed,
        CaseState::Failed => &mut run.failed,
        CaseState::Error => &mut run.errors,
        CaseState::Skipped => &mut run.skipped,
    } += 1;
    run.critical += usize::from(result.critical);
    for check in &result.checks {
        let tally = run.assertions.entry(check.class).or_default();
        *match check.passed {
            Some(true) => &mut tally.passed,
            Some(false) => &mut tally.failed,
            None => &mut tally.skipped,
        } += 1;
    }
    if let Some(feature) = case.feature_id.as_ref().filter(|_| result.checks.iter().any(|check| check.passed.is_some()))
    {
        *run.features.entry(feature.clone()).or_default() += 1;
    }
    Graded {
        state: result.state,
        score: result.checks.iter().filter_map(|check| check.score).reduce(f64::min),
        model: result.model.clone(),
    }
}

/// What keeps the gate shut. A deploy needs every case, where a plain run only reports those that it skipped.
fn objection(run: &Run, start: &Start, graded: &BTreeMap<usize, Graded>) -> Option<String> {
    let is_evidence =
        |(index, one): (&usize, &Graded)| one.state == CaseState::Passed && !start.cases[*index].assertions.is_empty();
    let is_deploy = start.prompt.is_some() || start.agent_id.is_some();
    Some(match () {
        () if run.critical > 0 => format!("{} failed critically", counted(run.critical, "case")),
        () if run.errors > 0 => format!("{} met an error", counted(run.errors, "case")),
        () if run.skipped > 0 && is_deploy => format!("{} could not be checked", counted(run.skipped, "case")),
        () if is_deploy && run.assertions.values().any(|tally| tally.skipped > 0) => {
            "an assertion could not be checked".to_owned()
        }
        () if !graded.iter().any(is_evidence) => "no case passed an assertion, so there is no evidence".to_owned(),
        () => return None,
    })
}

/// An example that it could not grade counts against it.
fn calibrate(judge: &str, start: &Start, graded: &BTreeMap<usize, Graded>, cx: &Cx) -> JudgeCalibration {
    let accuracy_on = |label| {
        let own: Vec<_> = graded.iter().filter(|(index, _)| start.cases[**index].label == Some(label)).collect();
        own.iter().filter(|(_, one)| one.state == CaseState::Passed).count() as f64 / own.len() as f64
    };
    let accuracy = (accuracy_on(true) + accuracy_on(false)) / 2.0;
    let (model, may_gate) =
        (graded.values().find_map(|one| one.model.clone()), accuracy >= cx.crew.thresholds().judge_accuracy);
    JudgeCalibration {
        judge: judge.to_owned(),
        model,
        accuracy,
        examples: graded.len(),
        calibrated_at: cx.now.wall,
        may_gate,
    }
}

pub(crate) fn abandon(open: &Open, why: &str, cx: Cx) {
    let run = Run { ended_at: Some(cx.now.wall), verdict: why.to_owned(), ..open.run.clone() };
    cx.record_for(open.payer(), Event::EvalRun { run: Box::new(run), is_baseline: false });
}

impl Evals {
    /// `last` are the results that this decision has recorded.
    pub(crate) fn conclude(&self, open: &Open, last: &[CaseResult], cx: Cx) {
        let (start, mut run, mut graded) = (&open.start, open.run.clone(), open.graded.clone());
        graded.extend(last.iter().map(|result| (result.index, count(&mut run, &start.cases[result.index], result))));
        let baseline = self.last.get(&start.suite);
        let has_regressed = |(index, now): &(&usize, &Graded)| {
            let before = baseline.and_then(|last| last.passed.get(&start.cases[**index].eval_id));
            before.is_some_and(|score| {
                now.state == CaseState::Failed || score.zip(now.score).is_some_and(|(old, new)| new < old - SLIP)
            })
        };
        let is_stale = |case: &&Case| {
            start.prompt.as_ref().zip(case.prompt_version).is_some_and(|(now, own)| own.saturating_add(2) < now.version)
        };
        run.regressions = graded
            .iter()
            .filter(has_regressed)
            .take(LISTED)
            .map(|(index, _)| start.cases[*index].eval_id.clone())
            .collect();
        run.stale = start.cases.iter().filter(is_stale).take(LISTED).map(|case| case.eval_id.clone()).collect();
        run.ended_at = Some(cx.now.wall);
        (run.gate_passed, run.verdict) = match &start.calibrates {
            Some(judge) => {
                let (judge, wanted) = (calibrate(judge, start, &graded, &cx), cx.crew.thresholds().judge_accuracy);
                let verdict = (
                    judge.may_gate,
                    format!("its accuracy is {:.0}%, and a judge needs {:.0}%", judge.accuracy * 100.0, wanted * 100.0),
                );
                cx.record(Event::JudgeCalibrated { judge });
                verdict
            }
            None => objection(&run, start, &graded)
                .map_or((true, format!("{} of {} passed", run.passed, counted(run.cases, "case"))), |why| (false, why)),
        };
        if let Some(prompt) = start.prompt.clone().filter(|_| open.gates) {
            let gate = Gate {
                run_id: run.run_id,
                passed: run.gate_passed,
                summary: run.verdict.clone(),
                file: start.file.clone(),
            };
            cx.send_message(ServiceName::Prompts, ServiceMessage::PromptGated { prompt, gate });
        }
        if let Some((name, revision)) =
            start.agent_id.clone().zip(start.revision).filter(|_| open.gates && run.gate_passed)
        {
            cx.send_message(ServiceName::Registry, ServiceMessage::ToolEvalsPassed { name, revision });
        }
        // An agent's own run must not pass for the Chief's, in the audit or as the next one's baseline.
        let is_baseline = start.calibrates.is_none()
            && (open.gates || baseline.is_none_or(|last| last.run.tested.is_none()) && start.agent_id.is_none());
        cx.record_for(open.payer(), Event::EvalRun { run: Box::new(run), is_baseline });
    }
}
