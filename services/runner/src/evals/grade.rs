//! The grade of one assertion, and the outcome that a case's grades add up to.

use crewbus_protocol::{
    eval::{Assertion, AssertionClass, AssertionResult, Case, CaseState},
    secret, shorten,
};

const MAX_REASON_CHARS: usize = 200;
const DEFAULT_WEIGHT: f64 = 1.0;

pub struct Grade {
    pub result: AssertionResult,
    /// Whether this is a critical failure. Any other failure only warns.
    pub blocks_gate: bool,
    weight: f64,
}

impl Grade {
    /// `failure_reason` is called only if the assertion has failed.
    pub fn new(assertion: &Assertion, passed: bool, failure_reason: impl FnOnce() -> String) -> Self {
        let class = assertion.r#type.class();
        let reason = if passed { None } else { Some(reason_to_store(&failure_reason())) };
        Self {
            result: AssertionResult { class, passed: Some(passed), score: None, reason },
            blocks_gate: !passed && (assertion.safety || class == AssertionClass::Structural),
            weight: assertion.weight.unwrap_or(DEFAULT_WEIGHT),
        }
    }

    pub fn skipped(assertion: &Assertion, reason: &str) -> Self {
        let class = assertion.r#type.class();
        Self {
            result: AssertionResult { class, passed: None, score: None, reason: Some(reason_to_store(reason)) },
            blocks_gate: false,
            weight: assertion.weight.unwrap_or(DEFAULT_WEIGHT),
        }
    }

    /// The score, from 0 to 1. A skipped assertion gets the best score, so that it is never why a case fails.
    fn best_possible_score(&self) -> f64 {
        match (self.result.score, self.result.passed) {
            (Some(score), _) => score,
            (None, Some(false)) => 0.0,
            (None, Some(true) | None) => 1.0,
        }
    }
}

fn reason_to_store(reason: &str) -> String {
    shorten(&secret::redact(reason), MAX_REASON_CHARS)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CaseOutcome {
    pub state: CaseState,
    pub blocks_gate: bool,
}

impl CaseOutcome {
    /// `grades` has one grade for each of the case's assertions. A case with a skipped assertion never passes.
    pub fn of(case: &Case, grades: &[Grade]) -> Self {
        if has_failed(case, grades) {
            let is_calibration = case.label.is_some();
            let is_critical = case.threshold.is_some() || grades.iter().any(|grade| grade.blocks_gate);
            return Self { state: CaseState::Failed, blocks_gate: is_critical && !is_calibration };
        }

        let has_skipped = grades.iter().any(|grade| grade.result.passed.is_none());
        let state = if has_skipped { CaseState::Skipped } else { CaseState::Passed };
        Self { state, blocks_gate: false }
    }
}

fn has_failed(case: &Case, grades: &[Grade]) -> bool {
    // A calibration case tests the grading model. It fails if a grade disagrees with the case's label.
    if let Some(should_pass) = case.label {
        return grades.iter().any(|grade| grade.result.passed == Some(!should_pass));
    }
    match case.threshold {
        Some(threshold) => is_below_threshold(grades, threshold) || has_overriding_failure(case, grades),
        None => grades.iter().any(|grade| grade.result.passed == Some(false)),
    }
}

fn is_below_threshold(grades: &[Grade], threshold: f64) -> bool {
    if grades.is_empty() {
        return false;
    }

    let total_weight: f64 = grades.iter().map(|grade| grade.weight).sum();
    let weighted_sum: f64 = grades.iter().map(|grade| grade.weight * grade.best_possible_score()).sum();
    let mean = weighted_sum / total_weight;
    // If all the weights are zero, there is no mean that could reach the threshold.
    mean.is_nan() || mean < threshold
}

/// Whether an assertion has failed in a way that a good mean cannot make up for: it is a safety assertion, or a grading
/// model's score is critical.
fn has_overriding_failure(case: &Case, grades: &[Grade]) -> bool {
    case.assertions.iter().zip(grades).any(|(assertion, grade)| {
        grade.blocks_gate && (assertion.safety || grade.result.class == AssertionClass::Judge)
    })
}
