//! The record of calls to tools, and statistics about them.

use std::ops::AddAssign;

use chrono::NaiveDate;
use serde_json::Value;

use super::tool::{Tool, ToolRef};
use crate::{
    Label, Name, Timestamp,
    common::names::Identifier,
    limits, secret, shorten, truncate_to_json_bytes,
    usage::{Dimension, Group, LatencyHistogram},
    verb::json_depth,
};

/// How much of an input or an output the ledger keeps.
const MAX_RECORDED_BYTES: usize = 4 * limits::KIB;
const MAX_FAILURE_MESSAGE_CHARS: usize = 1_000;

requests! {
    /// Approves a call, and records that it has begun. Only the `invoker` service sends it.
    pub struct Begin {
        /// Identifies the call. It is the same when the caller repeats its request.
        #[schemars(length(max = 64))]
        pub call_id: String,
        pub tool: ToolRef,
        pub input: Value,
        pub client: Option<Label>,
    }

    /// Shows a call that the caller has begun. Only the `invoker` service sends it.
    #[schemars(rename = "ShowOpen")]
    pub struct ShowOpenCall {
        #[schemars(length(max = 64))]
        pub call_id: String,
    }

    /// Records how a call ended. Only the `invoker` service sends it.
    pub struct End {
        #[schemars(length(max = 64))]
        pub call_id: String,
        pub output: Option<Value>,
        pub error: Option<Failure>,
    }

    /// Summarises calls to tools. Days are in UTC, and the range includes both ends.
    #[derive(Default)]
    pub struct Stats {
        pub from: Option<NaiveDate>,
        pub to: Option<NaiveDate>,
        pub agent_id: Option<Name>,
        /// What to group the rows by: any of `day`, `agent`, `tool`, `version` and `runtime`.
        #[serde(default)]
        #[schemars(length(max = 5))]
        pub by: Vec<Dimension>,
    }
}

data! {
    /// Why a call failed.
    pub struct Failure {
        /// A code from the tool's error contract, or one of the bus's own.
        pub code: String,
        pub message: String,
        #[serde(default)]
        pub retryable: bool,
    }

    /// A call to a tool. Its input and output have their secrets redacted, and are truncated if they are long.
    pub struct Call {
        pub call_id: String,
        pub tool_id: Identifier,
        pub version: Identifier,
        pub agent_id: Name,
        /// The runtime in the agent's definition, or else the client that made the call.
        pub runtime: Option<Label>,
        pub input: Value,
        pub began_at: Timestamp,
        pub output: Option<Value>,
        pub error: Option<Failure>,
        /// Absent until the call has ended.
        pub latency_ms: Option<u64>,
    }

    /// One call.
    pub struct CallReply {
        pub call: Call,
    }

    /// A call that has begun, and the tool to call.
    #[schemars(rename = "Begun")]
    pub struct BeginReply {
        pub call: Call,
        pub tool: Tool,
        /// Whether an earlier request had already begun this call.
        pub is_repeat: bool,
        /// Present if the tool is deprecated.
        pub warning: Option<String>,
    }

    /// The totals of some calls.
    #[derive(Default)]
    pub struct CallTotals {
        pub calls: u64,
        pub errors: u64,
        pub latencies: LatencyHistogram,
    }

    /// The figures for one group of calls. The percentiles of latency are accurate to about 10%.
    pub struct ToolStatsRow {
        #[serde(flatten)]
        pub group: Group,
        pub calls: u64,
        pub errors: u64,
        pub error_rate: f64,
        pub p50_ms: Option<u64>,
        pub p95_ms: Option<u64>,
    }

    /// One row for each group.
    pub struct ToolStats {
        pub rows: Vec<ToolStatsRow>,
    }
}

impl AddAssign<&Self> for CallTotals {
    fn add_assign(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.latencies += &other.latencies;
    }
}

impl Failure {
    /// The code for a call whose input was refused before it reached the tool.
    pub const INVALID_INPUT: &str = "invalid_input";
    /// The code for a request that never left the bus.
    pub const NOT_SENT: &str = "not_sent";

    /// A failure that is not retryable. The message is redacted and shortened.
    pub fn new(code: &str, message: impl AsRef<str>) -> Self {
        let message = shorten(&secret::redact(message.as_ref()), MAX_FAILURE_MESSAGE_CHARS);
        Self { code: code.to_owned(), message, retryable: false }
    }

    /// Whether the call may have reached the tool, and so may have had an effect.
    pub fn may_have_acted(&self) -> bool {
        ![Self::INVALID_INPUT, Self::NOT_SENT].contains(&self.code.as_str())
    }
}

/// The form in which the ledger keeps an input or an output. Secrets are redacted, and a value that is too long or too
/// deeply nested becomes a truncated string.
pub fn redact_for_ledger(value: &Value) -> Value {
    let redacted = secret::redact_value(value);
    let text = redacted.to_string();
    let fits = text.len() <= MAX_RECORDED_BYTES && json_depth(&redacted) < limits::MAX_JSON_DEPTH / 2;
    if fits { redacted } else { truncate_to_json_bytes(&text, MAX_RECORDED_BYTES).into() }
}
