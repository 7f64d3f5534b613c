//! Runs of eval suites, the gate, and the calibration of judges.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{
    Label, Name, Timestamp,
    conversation::Message,
    limits,
    prompts::VersionRef,
    usage::Sample,
    verb::{ANYONE, CHIEF, MEMBERS},
    words,
};

pub const CASES: usize = 20_000;
pub const CASE_BYTES: usize = 128 * limits::KIB;
pub const BATCH: usize = 32;
/// A runner that says nothing of a case for this long loses it to another.
pub const CLAIM_MS: u64 = 6_000;

verbs! { Eval:
    "start" Start -> RunReply, Once, MEMBERS, max_bytes: 32 * limits::MIB;
    "cancel" Cancel -> RunReply, Once, MEMBERS;
    "run" ShowRun -> RunReply, AtOnce, ANYONE;
    "results" ListResults -> Results, AtOnce, ANYONE;
    "latest" Latest -> Overview, AtOnce, ANYONE;
    "claim" Claim -> Batch, AtOnce, CHIEF;
    "report" Report -> Reported, Once, CHIEF, max_bytes: 4 * limits::MIB;
    "hold" Hold -> Reported, AtOnce, CHIEF;
}

page!(Results.results: CaseResult);

words! {
    /// The names are promptfoo's.
    Test {
        IsJson = "is-json",
        ContainsJson = "contains-json",
        Equals = "equals",
        Contains = "contains",
        Icontains = "icontains",
        StartsWith = "starts-with",
        Regex = "regex",
        ContainsAny = "contains-any",
        ContainsAll = "contains-all",
        IcontainsAny = "icontains-any",
        IcontainsAll = "icontains-all",
        LlmRubric = "llm-rubric",
        GEval = "g-eval",
        Latency = "latency",
        Cost = "cost",
        Unsupported = "unsupported",
    }
}

words! { Class { Structural = "structural", Lexical = "lexical", Judge = "judge", Measured = "measured", Other = "other", } }
words! { CaseState { Passed = "passed", Failed = "failed", Error = "error", Skipped = "skipped", } }

impl Test {
    pub fn class(self) -> Class {
        match self {
            Self::IsJson | Self::ContainsJson => Class::Structural,
            Self::LlmRubric | Self::GEval => Class::Judge,
            Self::Latency | Self::Cost => Class::Measured,
            Self::Unsupported => Class::Other,
            _ => Class::Lexical,
        }
    }
}

requests! {
    /// Starts a run. One of the Chief's is the gate of its prompt's version, and of its agent's staged tools.
    #[derive(Default)]
    pub struct Start {
        /// Regressions are against the last run of this name.
        #[schemars(length(min = 1, max = 300))]
        pub suite: String,
        /// A version that has an `eval_suite` is gated only by a run of that file.
        #[schemars(length(max = 1_000))]
        pub file: Option<String>,
        /// Who is tested, and pays.
        pub agent_id: Option<Name>,
        /// The revision of that agent's definition.
        pub revision: Option<u32>,
        /// Its text is each case's system prompt.
        pub prompt: Option<VersionRef>,
        /// The judge that the cases calibrate. Each then has an `output` and a `label`.
        #[schemars(length(max = 200))]
        pub calibrates: Option<String>,
        #[schemars(length(min = 1, max = CASES))]
        pub cases: Vec<Case>,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Case {
        #[schemars(length(min = 1, max = 300))]
        pub eval_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub feature_id: Option<Label>,
        /// The version that it was written for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub prompt_version: Option<u32>,
        #[schemars(length(max = 200))]
        pub provider: String,
        pub messages: Vec<Message>,
        #[serde(skip_serializing_if = "Map::is_empty")]
        pub parameters: Map<String, Value>,
        #[schemars(length(max = 50))]
        pub assertions: Vec<Assertion>,
        /// With it, the case passes if the weighted mean of its scores reaches this.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub threshold: Option<f64>,
        /// Why it cannot be run.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 500))]
        pub skip: Option<String>,
        /// An answer to grade in place of the model's, and whether it should pass.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub output: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub label: Option<bool>,
    }

    pub struct Assertion {
        pub r#type: Test,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        pub value: Value,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub not: bool,
        /// A judge's passing score, 0.7 if absent; or the most milliseconds or dollars.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub threshold: Option<f64>,
        /// A judge's score below this blocks. 0.5 if absent.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub critical: Option<f64>,
        /// Any failure of it blocks.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub safety: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub weight: Option<f64>,
        /// The judge's provider.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub judge: Option<String>,
    }

    /// Ends a run, which then gates nothing.
    pub struct Cancel {
        pub run_id: u64,
    }

    /// Shows a run. With `wait_ms` it waits for its end.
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

    /// Takes cases to run. With `wait_ms` it waits for some. The runner sends it.
    pub struct Claim {
        #[schemars(range(min = 1, max = BATCH))]
        pub at_most: usize,
    }

    /// Gives results. Only the first for a case counts. The runner sends it.
    pub struct Report {
        pub run_id: u64,
        pub results: Vec<CaseResult>,
        pub payer: Name,
        pub samples: Vec<Sample>,
    }

    /// Keeps claimed cases for a while longer. The runner sends it.
    pub struct Hold {
        pub run_id: u64,
        #[schemars(length(max = BATCH))]
        pub indexes: Vec<usize>,
    }
}

data! {
    pub struct Batch {
        pub run_id: u64,
        pub payer: Name,
        pub prompt: Option<VersionRef>,
        /// The judges that may gate, each with the model that was calibrated.
        pub judges: BTreeMap<String, Option<String>>,
        pub cases: Vec<(usize, Case)>,
    }

    pub struct Reported {
        pub is_running: bool,
    }

    pub struct Checked {
        pub class: Class,
        /// Absent if it was skipped.
        pub passed: Option<bool>,
        /// A judge's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub score: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
    }

    pub struct CaseResult {
        pub index: usize,
        pub eval_id: String,
        pub state: CaseState,
        /// Its failure blocks. Any other only warns.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub critical: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
        /// Its start, without secrets.
        pub output: String,
        pub checks: Vec<Checked>,
        pub latency_ms: u64,
        /// The model that answered or, in a calibration, judged.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<String>,
    }

    #[derive(Copy, Default)]
    pub struct Tally {
        pub passed: usize,
        pub failed: usize,
        pub skipped: usize,
    }

    #[derive(Default)]
    pub struct Run {
        pub run_id: u64,
        pub suite: String,
        /// Who is tested.
        pub tested: Option<Name>,
        pub prompt_version: Option<String>,
        pub started_at: Timestamp,
        pub ended_at: Option<Timestamp>,
        pub cases: usize,
        pub passed: usize,
        pub failed: usize,
        pub errors: usize,
        pub skipped: usize,
        /// Those of the failed cases that block.
        pub critical: usize,
        pub assertions: BTreeMap<Class, Tally>,
        /// For each feature, the cases that tested it.
        pub features: BTreeMap<Label, usize>,
        /// Up to 50 cases of each: those that did better in the last run, and those written for a version over two back.
        pub regressions: Vec<String>,
        pub stale: Vec<String>,
        pub gate_passed: bool,
        /// Why, in words.
        pub verdict: String,
    }

    pub struct RunReply {
        #[serde(flatten)]
        pub run: Run,
    }

    #[schemars(rename = "EvalResults")]
    pub struct Results {
        pub results: Vec<CaseResult>,
        pub cursor: Option<String>,
    }

    pub struct Judge {
        pub judge: String,
        pub model: Option<String>,
        /// The mean of its accuracy on the examples that should pass and on those that should fail.
        pub accuracy: f64,
        pub examples: usize,
        pub calibrated_at: Timestamp,
        pub may_gate: bool,
    }

    pub struct Overview {
        pub runs: Vec<Run>,
        pub judges: Vec<Judge>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        EvalStarted { run_id: u64, by: Name, gates: bool, start: Box<Start> },
        EvalReported { run_id: u64, results: Vec<CaseResult> },
        /// One that was cut short is not the next one's baseline.
        EvalRun {
            #[serde(flatten)]
            run: Box<Run>,
            is_baseline: bool,
        },
        JudgeCalibrated { judge: Judge },
    }
}

impl Run {
    pub fn done(&self) -> usize {
        self.passed + self.failed + self.errors + self.skipped
    }
}

impl CaseResult {
    /// One that got no answer to grade.
    pub fn unanswered(index: usize, case: &Case, state: CaseState, why: &str) -> Self {
        let (eval_id, reason) = (case.eval_id.clone(), Some(crate::shorten(&crate::secret::redact(why), 500)));
        Self {
            index,
            eval_id,
            state,
            critical: false,
            reason,
            output: String::new(),
            checks: Vec::new(),
            latency_ms: 0,
            model: None,
        }
    }
}
