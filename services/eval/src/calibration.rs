//! Measures how accurately a judge grades labelled examples, and decides whether its grades may be used.

use chrono::TimeDelta;
use crewbus_protocol::{
    Refusal,
    eval::{Case, CaseState, JudgeCalibration},
};
use crewbus_replica::Context;

use crate::state::{Evals, Grades};

/// With fewer examples, a judge that grades at random could pass too easily.
const MIN_EXAMPLES_PER_LABEL: usize = 5;
/// A calibration expires because the model behind a name can change.
const CALIBRATION_LIFETIME: TimeDelta = TimeDelta::days(30);

/// Refuses a calibration that has too few examples of either label.
pub fn check_example_counts(examples: &[Case]) -> Result<(), Refusal> {
    for label in [true, false] {
        let count = examples.iter().filter(|example| example.label == Some(label)).count();
        if count < MIN_EXAMPLES_PER_LABEL {
            let problem = format!(
                "give at least {MIN_EXAMPLES_PER_LABEL} that should pass, and {MIN_EXAMPLES_PER_LABEL} that should fail"
            );
            return Err(Refusal::invalid("examples", problem));
        }
    }
    Ok(())
}

/// Works out a judge's calibration, once every example has a grade.
pub fn calibrate(judge: &str, examples: &[Case], grades: &Grades, cx: &Context<Evals>) -> JudgeCalibration {
    let accuracy = (accuracy_on_label(true, examples, grades) + accuracy_on_label(false, examples, grades)) / 2.0;
    JudgeCalibration {
        judge: judge.to_owned(),
        model: grades.values().find_map(|grade| grade.model.clone()),
        accuracy,
        examples: grades.len(),
        calibrated_at: cx.now.wall,
        may_gate: accuracy >= cx.crew.thresholds().judge_accuracy,
    }
}

/// The share of the examples with this label that the judge got right. One that it could not grade counts as wrong.
fn accuracy_on_label(label: bool, examples: &[Case], grades: &Grades) -> f64 {
    let mut total = 0;
    let mut correct = 0;
    for (&index, grade) in grades {
        if examples[index].label != Some(label) {
            continue;
        }
        total += 1;
        if grade.state == CaseState::Passed {
            correct += 1;
        }
    }
    f64::from(correct) / f64::from(total)
}

impl Evals {
    /// Each judge's calibration. `may_gate` is worked out afresh, from the calibration's age and today's threshold.
    pub(crate) fn current_calibrations(&self, cx: &Context<Self>) -> Vec<JudgeCalibration> {
        let required_accuracy = cx.crew.thresholds().judge_accuracy;
        let mut current = Vec::new();
        for calibration in self.calibrations.values() {
            let is_accurate = calibration.accuracy >= required_accuracy;
            let is_recent = cx.now.wall - calibration.calibrated_at < CALIBRATION_LIFETIME;
            current.push(JudgeCalibration { may_gate: is_accurate && is_recent, ..calibration.clone() });
        }
        current
    }
}
