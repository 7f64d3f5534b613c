//! Calling a tool. The invoker has no state, so an input or an output reaches the ledger only without its secrets.

use serde_json::Value;

use crate::{
    Label, limits,
    tools::{Failure, Tool, ToolRef},
    verb::MEMBERS,
};

/// Longer than any call can take, so that even one whose invoker died is answered.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(55);

verbs! { Invoker:
    "call" Invoke -> Invoked, Once, MEMBERS, max_bytes: limits::TOOL_BYTES;
    "finish" Finish -> Invoked, Once, MEMBERS, max_bytes: limits::TOOL_BYTES;
}

requests! {
    /// Calls a tool of the caller's tool set. The bus makes an API tool's request, and hands any other back to be run.
    /// Repeat it under one `request_id` for up to a minute.
    pub struct Invoke {
        pub tool: ToolRef,
        pub input: Value,
        /// What is calling, such as `python`. A library tool takes its own language here.
        pub client: Option<Label>,
    }

    /// Gives the result of a call that was handed back.
    pub struct Finish {
        #[schemars(length(max = 64))]
        pub call_id: String,
        #[serde(default)]
        pub output: Value,
        pub error: Option<Failure>,
    }
}

data! {
    pub struct Invoked {
        pub call_id: String,
        /// `id@version`.
        pub tool: String,
        pub output: Value,
        /// The tool, if the caller is to run it and then send `finish`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub run: Option<Tool>,
        /// The first reply was lost, so `output` is the ledger's copy: without secrets, and perhaps cut short.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub from_record: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub warning: Option<String>,
    }
}
