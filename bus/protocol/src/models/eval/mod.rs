//! The `eval` service, which keeps the runs of eval suites and hands their cases to the `runner` service.
//!
//! A run can be a gate: a prompt's new version, or an agent's new tools, go into use only if the run passes. A run can
//! also calibrate a judge, which here is a model that grades answers.

mod case;

use std::collections::BTreeMap;

pub use self::case::*;
use super::prompts::VersionRef;
use crate::{
    Label, Name, Timestamp, limits,
    usage::Sample,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

/// The cases in one suite.
pub const MAX_CASES: usize = 20_000;
/// The cases that a runner may claim at once.
pub const MAX_BATCH_CASES: usize = 32;
/// If a runner neither reports nor renews a case for this long, another runner may claim it.
pub const CLAIM_TTL_MS: u64 = 6_000;

verbs! {
    service: Eval, schemas: "eval";
    "start" Start -> RunReply, Deduplicated, MEMBERS, max_bytes: 32 * limits::MIB;
    "cancel" Cancel -> RunReply, Deduplicated, MEMBERS;
    "run" ShowRun -> RunReply, Immediate, ANYONE;
    "results" ListResults -> Results, Immediate, ANYONE;
    "latest" Latest -> Overview, Immediate, ANYONE;
    "claim" Claim -> Batch, Immediate, CHIEF_ONLY;
    "report" Report -> Reported, Deduplicated, CHIEF_ONLY, max_bytes: 4 * limits::MIB;
    "hold" RenewClaim -> Reported, Immediate, CHIEF_ONLY;
}

page!(Results.results: CaseResult);

requests! {
    /// Starts a run of a suite. A run that the Chief starts is the gate for its prompt's version, and for its agent's
    /// staged tools.
    #[derive(Default)]
    pub struct Start {
        /// The suite's name. Regressions are found by comparing with the last run of the same name.
        #[schemars(length(min = 1, max = 300))]
        pub suite: String,
        /// The suite's file. A prompt's version that has an `eval_suite` is gated only by a run of that file.
        #[schemars(length(max = 1_000))]
        pub file: Option<String>,
        /// The agent that is tested, and is charged for the run.
        pub agent_id: Option<Name>,
        /// The revision of that agent's definition.
        pub revision: Option<u32>,
        /// The version whose text is each case's system prompt.
        pub prompt: Option<VersionRef>,
        /// The judge that the cases calibrate. Each case then has an `output` and a `label`.
        #[schemars(length(max = 200))]
        pub calibrates: Option<String>,
        #[schemars(length(min = 1, max = MAX_CASES))]
        pub cases: Vec<Case>,
    }

    /// Cancels a run. A canceled run gates nothing.
    pub struct Cancel {
        pub run_id: u64,
    }

    /// Shows a run. With `wait_ms` it waits for the run to end.
    pub struct ShowRun {
        pub run_id: u64,
    }

    /// Lists a run's results, in the order of its cases.
    pub struct ListResults {
        pub run_id: u64,
        pub cursor: Option<String>,
    }

    /// Shows each suite's last run, and each judge's calibration.
    pub struct Latest {}

    /// Claims cases to run. With `wait_ms` it waits for some. The `runner` service sends it.
    pub struct Claim {
        #[schemars(range(min = 1, max = MAX_BATCH_CASES))]
        pub at_most: usize,
    }

    /// Reports the results of cases. Only the first result for a case counts. The `runner` service sends it.
    pub struct Report {
        pub run_id: u64,
        pub results: Vec<CaseResult>,
        /// The name to charge `samples` to.
        pub payer: Name,
        pub samples: Vec<Sample>,
    }

    /// Renews the claim on cases that are still running. The `runner` service sends it.
    #[schemars(rename = "Hold")]
    pub struct RenewClaim {
        pub run_id: u64,
        #[schemars(length(max = MAX_BATCH_CASES))]
        pub indexes: Vec<usize>,
    }
}

data! {
    /// The cases that a runner has claimed.
    pub struct Batch {
        pub run_id: u64,
        /// The name to charge their usage to.
        pub payer: Name,
        pub prompt: Option<VersionRef>,
        /// The judges that may gate, each with the model that was calibrated.
        pub judges: BTreeMap<String, Option<String>>,
        /// Pairs of a case's index in the run, and the case.
        pub cases: Vec<(usize, Case)>,
    }

    /// Whether the run's cases should still be run.
    pub struct Reported {
        pub is_running: bool,
    }

    /// How many assertions passed, failed and were skipped.
    #[derive(Copy, Default)]
    pub struct Tally {
        pub passed: usize,
        pub failed: usize,
        pub skipped: usize,
    }

    /// A run of a suite.
    #[derive(Default)]
    pub struct Run {
        pub run_id: u64,
        pub suite: String,
        /// The agent that is tested.
        pub tested: Option<Name>,
        pub prompt_version: Option<String>,
        pub started_at: Timestamp,
        pub ended_at: Option<Timestamp>,
        pub cases: usize,
        pub passed: usize,
        pub failed: usize,
        pub errors: usize,
        pub skipped: usize,
        /// How many of the failed cases block the gate.
        pub critical: usize,
        pub assertions: BTreeMap<AssertionClass, Tally>,
        /// For each feature, the number of cases that tested it.
        pub features: BTreeMap<Label, usize>,
        /// Up to 50 cases that did better in the last run.
        pub regressions: Vec<String>,
        /// Up to 50 cases that were written for a prompt more than two versions ago.
        pub stale: Vec<String>,
        pub gate_passed: bool,
        /// Why the gate passed or did not, in words.
        pub verdict: String,
    }

    /// One run.
    pub struct RunReply {
        #[serde(flatten)]
        pub run: Run,
    }

    /// One page of a run's results.
    #[schemars(rename = "EvalResults")]
    pub struct Results {
        pub results: Vec<CaseResult>,
        pub cursor: Option<String>,
    }

    /// How accurately a judge graded the examples that calibrated it.
    pub struct JudgeCalibration {
        pub judge: String,
        pub model: Option<String>,
        /// The mean of its accuracy on the examples that should pass, and on those that should fail.
        pub accuracy: f64,
        pub examples: usize,
        pub calibrated_at: Timestamp,
        /// Whether it is accurate enough for its grades to decide a gate.
        pub may_gate: bool,
    }

    /// Each suite's last run, and each judge's calibration.
    pub struct Overview {
        pub runs: Vec<Run>,
        pub judges: Vec<JudgeCalibration>,
    }

    /// An event of the `eval` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// A run has started. `gates` is true if the Chief started it, so that it can serve as a gate.
        EvalStarted { run_id: u64, by: Name, gates: bool, start: Box<Start> },
        EvalReported { run_id: u64, results: Vec<CaseResult> },
        /// A run has ended. If it was cut short, it is not the baseline for the next run.
        EvalRun {
            #[serde(flatten)]
            run: Box<Run>,
            is_baseline: bool,
        },
        JudgeCalibrated { judge: JudgeCalibration },
    }
}

impl Run {
    /// The number of cases that have a result.
    pub fn finished_cases(&self) -> usize {
        self.passed + self.failed + self.errors + self.skipped
    }
}
