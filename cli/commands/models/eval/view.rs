//! Formats eval runs for a person to read.

use crewbus_protocol::{
    eval::{CaseResult, CaseState, JudgeCalibration, Overview, Run},
    shorten,
};
use crewbus_views::text::{ago, joined};

use super::runs::RunReport;
use crate::output::{BAD, BOLD, GOOD, optional, paint, sanitize_line, table};

/// The table shows at most this many cases. `--json` and `--junit` have them all.
const MAX_ROWS: usize = 40;
const MAX_ANSWER_CHARS: usize = 60;

/// A run's worst results, some notes on it, and its verdict.
pub fn report(RunReport { run, results, uncovered }: &RunReport) -> String {
    let mut title = format!("Run {} of {}", run.run_id, sanitize_line(&run.suite));
    if let Some(version) = &run.prompt_version {
        title += &format!(" on {}", sanitize_line(version));
    }
    let mut lines = vec![paint(BOLD, title), results_table(results)];
    if results.len() > MAX_ROWS {
        lines.push(format!("… and {} more; --json has them all.", results.len() - MAX_ROWS));
    }

    let notes = [
        ("Cases by feature", joined(run.features.iter().map(|(id, cases)| format!("{id} {cases}")))),
        ("Features not tested", joined(uncovered)),
        ("Worse than in the last run", joined(&run.regressions)),
        ("Written for a prompt more than two versions old", joined(&run.stale)),
    ];
    for (label, list) in notes {
        if !list.is_empty() {
            lines.push(format!("{label}: {list}"));
        }
    }

    let counts =
        format!("{} passed, {} failed, {} met an error, {} skipped", run.passed, run.failed, run.errors, run.skipped);
    lines.push(format!("{counts}. {}", describe_verdict(run)));
    lines.join("\n")
}

/// Critical failures come first, then other failures and errors, then skipped cases, and then those that passed.
fn results_table(results: &[CaseResult]) -> String {
    let mut worst_first: Vec<_> = results.iter().collect();
    worst_first.sort_by_key(|result| {
        (!result.critical, result.state == CaseState::Passed, result.state == CaseState::Skipped)
    });
    let rows = worst_first.into_iter().take(MAX_ROWS).map(|result| {
        [
            result_label(result).to_owned(),
            result.eval_id.clone(),
            shorten(&result.output.replace('\n', " "), MAX_ANSWER_CHARS),
            optional(result.reason.as_ref()),
        ]
    });
    table(["RESULT", "CASE", "ANSWER", "WHY"], rows)
}

fn result_label(result: &CaseResult) -> &'static str {
    match result.state {
        CaseState::Failed if result.critical => "FAILED",
        CaseState::Failed => "warning",
        state => state.as_str(),
    }
}

fn describe_verdict(run: &Run) -> String {
    if run.ended_at.is_none() {
        return format!("It has done {} of {}.", run.finished_cases(), run.cases);
    }
    let outcome = if run.gate_passed { paint(GOOD, "It passes") } else { paint(BAD, "It does not pass") };
    format!("{outcome}: {}.", sanitize_line(&run.verdict))
}

/// Each suite's last run, and each grading model's calibration.
pub fn overview(Overview { runs, judges }: &Overview) -> String {
    let mut tables = Vec::new();
    if !runs.is_empty() {
        tables.push(table(["RUN", "SUITE", "PROMPT", "GATE", "WHY", "WHEN"], runs.iter().map(run_row)));
    }
    if !judges.is_empty() {
        tables.push(table(["JUDGE", "ACCURACY", "MAY GATE", "CALIBRATED"], judges.iter().map(calibration_row)));
    }
    if tables.is_empty() {
        return "No runs. `crewbus eval run FILE` starts one.".to_owned();
    }
    tables.join("\n\n")
}

fn run_row(run: &Run) -> [String; 6] {
    let gate = if run.gate_passed { "passed" } else { "failed" };
    [
        run.run_id.to_string(),
        run.suite.clone(),
        optional(run.prompt_version.as_ref()),
        gate.to_owned(),
        run.verdict.clone(),
        ago(run.started_at),
    ]
}

fn calibration_row(calibration: &JudgeCalibration) -> [String; 4] {
    let may_gate = if calibration.may_gate { "yes" } else { "no" };
    [
        calibration.judge.clone(),
        format!("{:.0}% of {}", calibration.accuracy * 100.0, calibration.examples),
        may_gate.to_owned(),
        ago(calibration.calibrated_at),
    ]
}
