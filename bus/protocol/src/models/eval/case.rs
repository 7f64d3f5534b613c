//! One case of an eval suite, its assertions, and its result.

use serde_json::{Map, Value};

use crate::{Label, conversation::Message, limits, secret, shorten};

/// The size of one case, as JSON.
pub const MAX_CASE_BYTES: usize = 128 * limits::KIB;
const MAX_REASON_CHARS: usize = 500;

string_enum! {
    /// What an assertion tests. The names are those that promptfoo uses.
    AssertionType {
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

string_enum! {
    /// How an assertion is graded: by the answer's structure, by its text, by a model that acts as judge, or by a
    /// measurement.
    AssertionClass {
        Structural = "structural",
        Lexical = "lexical",
        Judge = "judge",
        Measured = "measured",
        Other = "other",
    }
}

string_enum! {
    /// How a case ended.
    CaseState {
        Passed = "passed",
        Failed = "failed",
        Error = "error",
        Skipped = "skipped",
    }
}

impl AssertionType {
    pub fn class(self) -> AssertionClass {
        match self {
            Self::IsJson | Self::ContainsJson => AssertionClass::Structural,
            Self::LlmRubric | Self::GEval => AssertionClass::Judge,
            Self::Latency | Self::Cost => AssertionClass::Measured,
            Self::Unsupported => AssertionClass::Other,
            _ => AssertionClass::Lexical,
        }
    }
}

requests! {
    /// One input for a model, and the assertions about its answer.
    #[derive(Default)]
    #[serde(default)]
    pub struct Case {
        #[schemars(length(min = 1, max = 300))]
        pub eval_id: String,
        /// The feature of the agent that the case tests.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub feature_id: Option<Label>,
        /// The version of the prompt that the case was written for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub prompt_version: Option<u32>,
        #[schemars(length(max = 200))]
        pub provider: String,
        pub messages: Vec<Message>,
        #[serde(skip_serializing_if = "Map::is_empty")]
        pub parameters: Map<String, Value>,
        #[schemars(length(max = 50))]
        pub assertions: Vec<Assertion>,
        /// If present, the case passes when the weighted mean of its scores reaches this.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub threshold: Option<f64>,
        /// Why the case cannot be run.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 500))]
        pub skip: Option<String>,
        /// An answer to grade, in place of the model's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub output: Option<String>,
        /// Whether `output` should pass.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub label: Option<bool>,
    }
}

file_formats! {
    /// One test of a model's answer.
    #[serde(deny_unknown_fields)]
    pub struct Assertion {
        pub r#type: AssertionType,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        pub value: Value,
        /// Inverts the test.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub not: bool,
        /// For a judge, the passing score, which is 0.7 by default. For `latency` and `cost`, the most milliseconds or
        /// dollars allowed.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub threshold: Option<f64>,
        /// A judge's score below this blocks the gate. The default is 0.5.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub critical: Option<f64>,
        /// Whether any failure of this assertion blocks the gate.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub safety: bool,
        /// Its weight in the mean of the case's scores.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub weight: Option<f64>,
        /// The provider that acts as judge.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub judge: Option<String>,
    }
}

data! {
    /// The result of one assertion.
    pub struct AssertionResult {
        pub class: AssertionClass,
        /// Absent if the assertion was skipped.
        pub passed: Option<bool>,
        /// The score that a judge gave.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub score: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
    }

    /// The result of one case.
    pub struct CaseResult {
        /// The case's index in the run.
        pub index: usize,
        pub eval_id: String,
        pub state: CaseState,
        /// Whether its failure blocks the gate. Any other failure is only a warning.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub critical: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
        /// The start of the answer, with secrets redacted.
        pub output: String,
        pub checks: Vec<AssertionResult>,
        pub latency_ms: u64,
        /// The model that answered or, in a calibration, the model that judged.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<String>,
    }
}

impl CaseResult {
    /// The result of a case that got no answer to grade.
    pub fn unanswered(index: usize, case: &Case, state: CaseState, reason: &str) -> Self {
        Self {
            index,
            eval_id: case.eval_id.clone(),
            state,
            critical: false,
            reason: Some(shorten(&secret::redact(reason), MAX_REASON_CHARS)),
            output: String::new(),
            checks: Vec::new(),
            latency_ms: 0,
            model: None,
        }
    }
}
