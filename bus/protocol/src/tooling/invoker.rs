//! The `invoker` service, which calls tools for agents.
//!
//! It keeps no state, so its requests are not recorded. An input or an output reaches the ledger only through the
//! `tools` service, after its secrets have been redacted.

use std::time::Duration;

use serde_json::Value;

use super::tools::{Failure, Tool, ToolRef};
use crate::{Label, limits, verb::MEMBERS};

/// How long a client should wait for a reply. It is longer than any call can take, so that even a call whose invoker
/// died is answered in time.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(55);

verbs! {
    service: Invoker, schemas: "invoker";
    "call" Invoke -> Invoked, Deduplicated, MEMBERS, max_bytes: limits::MAX_TOOL_PAYLOAD_BYTES;
    "finish" Finish -> Invoked, Deduplicated, MEMBERS, max_bytes: limits::MAX_TOOL_PAYLOAD_BYTES;
}

requests! {
    /// Calls a tool in the caller's tool set. For an API tool, the bus makes the HTTP request. Any other tool is handed
    /// back for the caller to run. Keep repeating this with the same `request_id` for up to a minute.
    pub struct Invoke {
        pub tool: ToolRef,
        pub input: Value,
        /// What is making the call, such as `python`. For a library tool, it must be the tool's language.
        pub client: Option<Label>,
    }

    /// Reports the result of a call that was handed back to the caller.
    pub struct Finish {
        #[schemars(length(max = 64))]
        pub call_id: String,
        #[serde(default)]
        pub output: Value,
        pub error: Option<Failure>,
    }
}

data! {
    /// The result of a call, or a tool for the caller to run.
    pub struct Invoked {
        pub call_id: String,
        /// The version that was called, as `id@version`.
        pub tool: String,
        pub output: Value,
        /// Present if the caller must run this tool itself, and then send `finish`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub run: Option<Tool>,
        /// Whether the first reply was lost, so that `output` is the ledger's copy. That has no secrets, and may be
        /// truncated.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub from_record: bool,
        /// Present if the tool is deprecated.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub warning: Option<String>,
    }
}
