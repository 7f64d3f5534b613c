//! Runs as tables, and as JUnit.

use std::time::Duration;

use anyhow::Result;
use crewbus_protocol::{
    eval::{CaseResult, CaseState, JudgeCalibration, Overview, Run},
    shorten,
};
use crewbus_views::text::{ago, joined};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::Outcome;
use crate::output::{BAD, BOLD, GOOD, optional, paint, sanitize_line, table};

/// `--json` and `--junit` have them all.
const ROWS: usize = 40;

fn word(result: &CaseResult) -> &'static str {
    match result.state {
        CaseState::Failed if result.critical => "FAILED",
        CaseState::Failed => "warning",
        state => state.as_str(),
    }
}

pub fn describe(Outcome { run, results, uncovered }: &Outcome) -> String {
    let mut worst = Vec::from_iter(results);
    worst.sort_by_key(|one| (!one.critical, one.state == CaseState::Passed, one.state == CaseState::Skipped));
    let row = |one: &&CaseResult| {
        [
            word(one).to_owned(),
            one.eval_id.clone(),
            shorten(&one.output.replace('\n', " "), 60),
            optional(one.reason.as_ref()),
        ]
    };
    let on = run.prompt_version.as_ref().map(|version| format!(" on {}", sanitize_line(version))).unwrap_or_default();
    let mut lines = vec![
        paint(BOLD, format!("Run {} of {}{on}", run.run_id, sanitize_line(&run.suite))),
        table(["RESULT", "CASE", "ANSWER", "WHY"], worst.iter().take(ROWS).map(row)),
    ];
    lines.extend((results.len() > ROWS).then(|| format!("… and {} more; --json has them all.", results.len() - ROWS)));
    let notes = [
        ("Cases by feature", joined(run.features.iter().map(|(id, cases)| format!("{id} {cases}")))),
        ("Features not tested", joined(uncovered)),
        ("Worse than in the last run", joined(&run.regressions)),
        ("Written for a version over two back", joined(&run.stale)),
    ];
    lines.extend(notes.iter().filter(|(_, list)| !list.is_empty()).map(|(what, list)| format!("{what}: {list}")));
    let gate = match (run.ended_at, run.gate_passed) {
        (None, _) => format!("It has done {} of {}.", run.finished_cases(), run.cases),
        (_, true) => format!("{}: {}.", paint(GOOD, "It passes"), sanitize_line(&run.verdict)),
        (_, false) => format!("{}: {}.", paint(BAD, "It does not pass"), sanitize_line(&run.verdict)),
    };
    lines.push(format!(
        "{} passed, {} failed, {} met an error, {} skipped. {gate}",
        run.passed, run.failed, run.errors, run.skipped
    ));
    lines.join("\n")
}

pub fn overview(Overview { runs, judges }: &Overview) -> String {
    let run = |run: &Run| {
        let gate = if run.gate_passed { "passed" } else { "failed" }.to_owned();
        [
            run.run_id.to_string(),
            run.suite.clone(),
            optional(run.prompt_version.as_ref()),
            gate,
            run.verdict.clone(),
            ago(run.started_at),
        ]
    };
    let judge = |one: &JudgeCalibration| {
        let may_gate = if one.may_gate { "yes" } else { "no" }.to_owned();
        [
            one.judge.clone(),
            format!("{:.0}% of {}", one.accuracy * 100.0, one.examples),
            may_gate,
            ago(one.calibrated_at),
        ]
    };
    let parts = [
        (!runs.is_empty()).then(|| table(["RUN", "SUITE", "PROMPT", "GATE", "WHY", "WHEN"], runs.iter().map(run))),
        (!judges.is_empty()).then(|| table(["JUDGE", "ACCURACY", "MAY GATE", "CALIBRATED"], judges.iter().map(judge))),
    ];
    parts
        .into_iter()
        .flatten()
        .reduce(|all, next| format!("{all}\n\n{next}"))
        .unwrap_or("No runs. `crewbus eval run FILE` starts one.".to_owned())
}

/// A failure that only warns is a success with a remark, so that the file agrees with the exit code.
fn test_case(result: &CaseResult) -> TestCase {
    let mut status = match result.state {
        CaseState::Failed if result.critical => TestCaseStatus::non_success(NonSuccessKind::Failure),
        CaseState::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
        CaseState::Skipped => TestCaseStatus::skipped(),
        CaseState::Passed | CaseState::Failed => TestCaseStatus::success(),
    };
    let reason = optional(result.reason.as_ref());
    status.set_message(&reason);
    let mut case = TestCase::new(&result.eval_id, status);
    case.set_time(Duration::from_millis(result.latency_ms)).set_system_out(&result.output);
    if word(result) == "warning" {
        case.set_system_err(format!("warning: {reason}"));
    }
    case
}

pub fn junit(all: &[Outcome]) -> Result<String> {
    let mut report = Report::new("crewbus");
    for Outcome { run, results, .. } in all {
        let mut suite = TestSuite::new(&run.suite);
        suite.add_test_cases(results.iter().map(test_case));
        if !run.gate_passed && run.critical + run.errors == 0 {
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status.set_message(&run.verdict);
            suite.add_test_case(TestCase::new("the gate", status));
        }
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}
