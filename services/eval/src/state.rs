//! The service's saved state.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Name,
    eval::{Case, CaseResult, CaseState, JudgeCalibration, Run, Start},
};
use serde::{Deserialize, Serialize};

/// The key on which a runner's request waits until there are cases to claim.
pub const CASES_WAIT_KEY: &str = "cases";

/// A workspace's eval runs. A run that has ended is in the archive index under [`run_key`], and each result is there
/// under [`result_key`].
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evals {
    #[serde(rename = "last_run")]
    pub(crate) last_run_id: u64,
    /// The runs that have not ended, by id.
    #[serde(rename = "open")]
    pub(crate) open_runs: BTreeMap<u64, OpenRun>,
    /// By the suite's name.
    #[serde(rename = "last")]
    pub(crate) baselines: BTreeMap<String, Baseline>,
    /// Each judge's latest calibration, by the judge's name.
    #[serde(rename = "judges")]
    pub(crate) calibrations: BTreeMap<String, JudgeCalibration>,
}

/// A run that has not ended.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenRun {
    /// The request that started it, with all its cases.
    #[serde(rename = "start")]
    pub request: Start,
    #[serde(rename = "by")]
    pub started_by: Name,
    /// Whether the Chief started it. Only such a run can put a prompt or an agent's new tools into use.
    #[serde(rename = "gates")]
    pub is_gate: bool,
    /// Its counts so far.
    pub run: Run,
    #[serde(rename = "graded")]
    pub grades: Grades,
}

/// The grades of the cases that have a result, by the case's index in its run.
pub type Grades = BTreeMap<usize, Grade>;

/// The part of a case's result that the verdict needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grade {
    pub state: CaseState,
    /// The lowest score that a judge gave the case.
    pub score: Option<f64>,
    pub model: Option<String>,
}

/// The run of a suite with which its next run is compared, to find regressions.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub run: Run,
    /// The score of each case that passed, by `eval_id`. A case that no judge scored has `None`.
    #[serde(rename = "passed")]
    pub passed_scores: BTreeMap<String, Option<f64>>,
}

impl OpenRun {
    /// Who is charged for the run: the agent that it tests, or else whoever started it.
    pub fn payer(&self) -> &Name {
        self.request.agent_id.as_ref().unwrap_or(&self.started_by)
    }
}

impl Grade {
    pub fn of(result: &CaseResult) -> Self {
        let lowest_score = result.checks.iter().filter_map(|check| check.score).reduce(f64::min);
        Self { state: result.state, score: lowest_score, model: result.model.clone() }
    }
}

/// Adds one case's result to its run's counts.
pub fn add_to_counts(run: &mut Run, case: &Case, result: &CaseResult) {
    match result.state {
        CaseState::Passed => run.passed += 1,
        CaseState::Failed => run.failed += 1,
        CaseState::Error => run.errors += 1,
        CaseState::Skipped => run.skipped += 1,
    }
    if result.critical {
        run.critical += 1;
    }

    for check in &result.checks {
        let tally = run.assertions.entry(check.class).or_default();
        match check.passed {
            Some(true) => tally.passed += 1,
            Some(false) => tally.failed += 1,
            None => tally.skipped += 1,
        }
    }

    // A case has not tested its feature if all its assertions were skipped.
    if let Some(feature) = &case.feature_id
        && result.checks.iter().any(|check| check.passed.is_some())
    {
        *run.features.entry(feature.clone()).or_default() += 1;
    }
}

/// The key on which a request waits until a run ends.
pub fn run_wait_key(run_id: u64) -> String {
    run_id.to_string()
}

/// The archive key of a run that has ended.
pub fn run_key(run_id: u64) -> String {
    format!("run {run_id}")
}

/// The start of the archive keys of all of a run's results.
pub fn result_key_prefix(run_id: u64) -> String {
    format!("result {run_id} ")
}

/// The archive key of one result. The index is padded, so that the keys sort in the order of the cases.
pub fn result_key(run_id: u64, case_index: usize) -> String {
    format!("result {run_id} {case_index:0>6}")
}
