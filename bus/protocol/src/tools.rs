//! The tool registry, and the record of calls.

use std::ops::AddAssign;

use chrono::NaiveDate;
use serde_json::Value;

use crate::{
    Code, Label, Name, Refusal, Timestamp, limits, secret, shorten,
    usage::{Dimension, Group, Latencies, MAX_USD},
    verb::{ANYONE, CHIEF, MEMBERS},
    words,
};

pub const LONGEST_CALL_MS: u64 = 40_000;
const USUAL_CALL_MS: u64 = 30_000;
/// Of an input or an output, in the ledger.
const RECORDED_BYTES: usize = 4 * limits::KIB;

verbs! { Tools:
    "publish" Publish -> Published, Once, CHIEF, max_bytes: 8 * limits::MIB;
    "deprecate" Deprecate -> ToolReply, Once, CHIEF;
    "show" Show -> ToolReply, AtOnce, ANYONE;
    "list" List -> Tools, AtOnce, ANYONE;
    "stats" Stats -> ToolStats, AtOnce, ANYONE;
    "begin" Begin -> Begun, Once, MEMBERS;
    "open" ShowOpen -> Begun, AtOnce, MEMBERS;
    "end" End -> CallReply, Once, MEMBERS;
}

page!(Tools.tools: Listed);

fn is_word(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

checked_string! {
    /// A tool's id, a version or a credential's name: up to 64 letters, digits, `_`, `.` and `-`, in any case.
    Word,
    |text| match is_word(text) {
        true => Ok(text.to_ascii_lowercase().into()),
        false => Err(format!("{:?} will not do; use up to 64 letters, digits, _, . and -", shorten(text, 70))),
    }
}

checked_string! {
    /// A tool's id, or `id@version`.
    ToolRef,
    |text| match text.splitn(2, '@').all(is_word) {
        true => Ok(text.to_ascii_lowercase().into()),
        false => Err(format!("{:?} names no tool; write its id, or id@version", shorten(text, 70))),
    }
}

impl ToolRef {
    pub fn id(&self) -> &str {
        self.0.split('@').next().unwrap_or_default()
    }

    pub fn version(&self) -> Option<&str> {
        Some(self.0.split_once('@')?.1)
    }
}

words! {
    /// A tool only reads, prepares what someone else confirms, or changes things.
    #[derive(Default)]
    Tier {
        Observable = "observable",
        Proposable = "proposable",
        #[default]
        Executable = "executable",
    }
}

words! { Pattern { Api = "api", Library = "library", RuntimeNative = "runtime_native", } }
words! { Method { Get = "GET", Post = "POST", Put = "PUT", Patch = "PATCH", Delete = "DELETE", } }
words! { ToolStatus { Active = "active", Deprecated = "deprecated", Retired = "retired", } }

requests! {
    /// One version of a tool. It never changes once it is published.
    pub struct Tool {
        pub tool_id: Word,
        pub version: Word,
        /// For the model that chooses a tool.
        #[schemars(length(min = 1, max = limits::CLAIM_CHARS))]
        pub description: String,
        #[serde(default)]
        pub tier: Tier,
        pub pattern: Pattern,
        /// For an API tool. `{field}` in its path takes that field of the input.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 2_000))]
        pub url: Option<String>,
        /// With GET and DELETE the input goes in the query, and otherwise in a JSON body.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub method: Option<Method>,
        /// The name of a credential that the bus holds, and never its value.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub auth: Option<Word>,
        /// The header that carries it as it is. Without one it is sent as a bearer token.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern("^[A-Za-z][A-Za-z0-9_-]{0,63}$"))]
        pub auth_header: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1, max = LONGEST_CALL_MS))]
        pub timeout_ms: Option<u64>,
        /// For a library tool, such as `package.module:function`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 300))]
        pub import_path: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 1_000))]
        pub signature: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub language: Option<Label>,
        /// For a runtime-native tool: the `runtime` that an agent's definition must name.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub runtime: Option<Label>,
        /// JSON Schemas.
        pub input_schema: Value,
        pub output_schema: Value,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 50))]
        pub error_contract: Vec<DeclaredError>,
        /// For all agents together.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub rate_limit: Option<RateLimit>,
        /// Charged for each call, which then takes `canSpend`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 0, max = MAX_USD))]
        pub cost_usd: Option<f64>,
    }

    pub struct DeclaredError {
        pub code: Word,
        /// The HTTP status that means it.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 300, max = 599))]
        pub status: Option<u16>,
        #[serde(default)]
        #[schemars(length(max = 500))]
        pub description: String,
        #[serde(default)]
        pub retryable: bool,
    }

    #[derive(Copy)]
    pub struct RateLimit {
        #[schemars(range(min = 1, max = 10_000))]
        pub calls: usize,
        /// Up to 31 days.
        #[schemars(range(min = 1, max = 2_678_400_000_u32))]
        pub per_ms: u32,
    }

    /// Publishes all of these versions, or none. The one that each follows stays callable for 30 days.
    pub struct Publish {
        #[schemars(length(min = 1, max = limits::APPLIED))]
        pub tools: Vec<Tool>,
    }

    /// Names a tool's replacement. The tool stays callable for the window, and is then retired.
    pub struct Deprecate {
        pub tool_id: Word,
        pub replaced_by: Word,
        /// 30 days if absent. It cannot be less than the calibration window, or more than ten years.
        #[schemars(range(max = 315_360_000_000_u64))]
        pub window_ms: Option<u64>,
    }

    /// Shows a tool, in the version that the caller would get.
    pub struct Show {
        pub tool: ToolRef,
    }

    /// Lists the tools. An agent sees those of its tool set, and an observer or the Chief all.
    #[derive(Default)]
    pub struct List {
        pub cursor: Option<String>,
    }

    /// Sums up calls. Days are in UTC, and both ends count.
    #[derive(Default)]
    pub struct Stats {
        pub from: Option<NaiveDate>,
        pub to: Option<NaiveDate>,
        pub agent_id: Option<Name>,
        /// Any of day, agent, tool, version and runtime.
        #[serde(default)]
        #[schemars(length(max = 5))]
        pub by: Vec<Dimension>,
    }

    /// Admits and records a call. Only the invoker sends it.
    pub struct Begin {
        /// The same for a repeat of the caller's request.
        #[schemars(length(max = 64))]
        pub call_id: String,
        pub tool: ToolRef,
        pub input: Value,
        pub client: Option<Label>,
    }

    /// Shows a call that the caller has begun. Only the invoker sends it.
    pub struct ShowOpen {
        #[schemars(length(max = 64))]
        pub call_id: String,
    }

    /// Records how a call ended. Only the invoker sends it.
    pub struct End {
        #[schemars(length(max = 64))]
        pub call_id: String,
        pub output: Option<Value>,
        pub error: Option<Failure>,
    }
}

data! {
    pub struct Listed {
        pub tool: Tool,
        pub status: ToolStatus,
        /// Another tool, or a later version as `id@version`.
        pub replaced_by: Option<String>,
        pub retires_at: Option<Timestamp>,
        pub published_at: Timestamp,
        /// Oldest first.
        pub versions: Vec<Word>,
        /// Up to a hundred agents whose tool sets name it.
        pub consumed_by: Vec<Name>,
    }

    pub struct ToolReply {
        #[serde(flatten)]
        pub listed: Listed,
    }

    pub struct Tools {
        pub tools: Vec<Listed>,
        pub cursor: Option<String>,
    }

    pub struct Published {
        /// Each is `id@version`.
        pub published: Vec<String>,
        pub unchanged: Vec<String>,
    }

    pub struct Failure {
        /// From the tool's error contract, or one of the bus's own.
        pub code: String,
        pub message: String,
        #[serde(default)]
        pub retryable: bool,
    }

    /// Its input and output have no secrets, and are cut short if they are long.
    pub struct Call {
        pub call_id: String,
        pub tool_id: Word,
        pub version: Word,
        pub agent_id: Name,
        /// That of the agent's definition, or else its client.
        pub runtime: Option<Label>,
        pub input: Value,
        pub began_at: Timestamp,
        pub output: Option<Value>,
        pub error: Option<Failure>,
        /// Absent until it has ended.
        pub latency_ms: Option<u64>,
    }

    pub struct CallReply {
        pub call: Call,
    }

    pub struct Begun {
        pub call: Call,
        pub tool: Tool,
        pub is_repeat: bool,
        /// That the tool is deprecated.
        pub warning: Option<String>,
    }

    #[derive(Default)]
    pub struct Calls {
        pub calls: u64,
        pub errors: u64,
        pub latencies: Latencies,
    }

    pub struct CallCount {
        #[serde(flatten)]
        pub group: Group,
        pub calls: u64,
        pub errors: u64,
        pub error_rate: f64,
        /// Within a tenth.
        pub p50_ms: Option<u64>,
        pub p95_ms: Option<u64>,
    }

    pub struct ToolStats {
        pub rows: Vec<CallCount>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// `supersedes_at` is when the version before it retires.
        ToolPublished { tool: Box<Tool>, supersedes_at: Timestamp },
        ToolDeprecated { tool_id: Word, replaced_by: Word, retires_at: Timestamp },
        ToolCallBegan { call: Box<Call>, ends_by: Timestamp },
        ToolCalled { call: Box<Call> },
        ToolRefused { tool: ToolRef, code: Code, reason: String },
    }
}

impl AddAssign<&Self> for Calls {
    fn add_assign(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.latencies += &other.latencies;
    }
}

impl Failure {
    pub const INVALID_INPUT: &str = "invalid_input";
    pub const NOT_SENT: &str = "not_sent";

    pub fn new(code: &str, message: impl AsRef<str>) -> Self {
        Self { code: code.to_owned(), message: shorten(&secret::redact(message.as_ref()), 1_000), retryable: false }
    }

    pub fn may_have_acted(&self) -> bool {
        ![Self::INVALID_INPUT, Self::NOT_SENT].contains(&self.code.as_str())
    }
}

/// A value as the ledger keeps it.
pub fn for_the_record(value: &Value) -> Value {
    let value = secret::redact_value(value);
    let text = value.to_string();
    let is_plain = text.len() <= RECORDED_BYTES && crate::verb::depth(&value) < limits::DEPTH / 2;
    if is_plain { value } else { crate::clip(&text, RECORDED_BYTES).into() }
}

/// A schema of the user's. It can refer to no other document.
pub fn validator(field: &str, schema: &Value) -> Result<jsonschema::Validator, Refusal> {
    jsonschema::validator_for(schema)
        .map_err(|error| Refusal::invalid(field, format!("it is no JSON Schema: {}", shorten(&error.to_string(), 300))))
}

impl Tool {
    pub fn reference(&self) -> String {
        format!("{}@{}", self.tool_id, self.version)
    }

    pub fn timeout_ms(&self) -> u64 {
        self.timeout_ms.unwrap_or(USUAL_CALL_MS)
    }

    /// The rules that a schema cannot state.
    pub fn check(&self) -> Result<(), Refusal> {
        use Pattern::*;
        let (whole, limit) = (serde_json::json!(self), limits::DEFINITION_BYTES);
        if whole.to_string().len() > limit {
            return Err(Code::TooLarge.because(format!("a tool takes at most {limit} bytes; shorten its schemas")));
        }
        if secret::is_in(&whole) {
            return Err(Refusal::invalid("tool", "it holds a secret; name a credential under `auth` instead"));
        }
        for (field, is_given, pattern, is_needed) in [
            ("url", self.url.is_some(), Api, true),
            ("method", self.method.is_some(), Api, true),
            ("auth", self.auth.is_some(), Api, self.auth_header.is_some()),
            ("import_path", self.import_path.is_some(), Library, true),
            ("signature", self.signature.is_some(), Library, true),
            ("language", self.language.is_some(), Library, true),
            ("runtime", self.runtime.is_some(), RuntimeNative, true),
        ] {
            if pattern == self.pattern && is_needed && !is_given {
                return Err(Refusal::invalid(field, format!("this {pattern} tool needs it; add it")));
            }
            if pattern != self.pattern && is_given {
                return Err(Refusal::invalid(field, format!("it is for the pattern {pattern}; take it out")));
            }
        }
        self.url.iter().try_for_each(|url| self.check_url(url).map_err(|why| Refusal::invalid("url", why)))?;
        validator("input_schema", &self.input_schema)?;
        validator("output_schema", &self.output_schema).map(drop)
    }

    fn check_url(&self, text: &str) -> Result<(), &'static str> {
        let url = crate::outside::checked_url(text, self.auth.is_some())?;
        if url.authority().contains('{') || url.query().is_some_and(|query| query.contains('{')) {
            return Err("only its path may have a {field}");
        }
        Ok(())
    }
}
