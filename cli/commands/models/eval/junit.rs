//! Writes eval runs as JUnit XML, for a CI server to show.
//!
//! The file agrees with the command's exit code: it has a failure or an error whenever a suite did not pass.

use std::time::Duration;

use anyhow::Result;
use crewbus_protocol::eval::{CaseResult, CaseState};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::runs::RunReport;
use crate::output::optional;

pub fn to_xml(reports: &[RunReport]) -> Result<String> {
    let mut junit = Report::new("crewbus");
    junit.add_test_suites(reports.iter().map(test_suite));
    Ok(junit.to_string()?)
}

fn test_suite(RunReport { run, results, .. }: &RunReport) -> TestSuite {
    let mut suite = TestSuite::new(&run.suite);
    suite.add_test_cases(results.iter().map(test_case));

    // A run can fail although no single case does. An extra case then carries the verdict.
    if !run.gate_passed && run.critical == 0 && run.errors == 0 {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        status.set_message(&run.verdict);
        suite.add_test_case(TestCase::new("the gate", status));
    }
    suite
}

/// A failure that is not critical is written as a success with a warning.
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
    case.set_time(Duration::from_millis(result.latency_ms));
    case.set_system_out(&result.output);
    if result.state == CaseState::Failed && !result.critical {
        case.set_system_err(format!("warning: {reason}"));
    }
    case
}
