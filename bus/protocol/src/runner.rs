//! Asking a model. The runner has no state, so any process that runs it may answer.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::{
    Label, TaskId, limits,
    usage::Used,
    verb::{ANYONE, MEMBERS},
};

pub const USUAL_TIMEOUT_MS: u64 = 60_000;
/// Well inside the time for which a request's id is remembered.
pub const LONGEST_TIMEOUT_MS: u64 = 480_000;

verbs! { Runner:
    "ask" Ask -> Answer, Once, MEMBERS, max_bytes: limits::PART_BYTES;
    "providers" ListProviders -> Providers, AtOnce, ANYONE;
}

requests! {
    /// Asks a provider, at the caller's cost. Repeat it under one `request_id` until its time-out has passed.
    #[derive(Default)]
    pub struct Ask {
        /// A name, or `name:model`.
        #[schemars(length(min = 1, max = 200))]
        pub provider: String,
        #[schemars(length(min = 1))]
        pub prompt: String,
        /// A deployed prompt. The version that serves now becomes the system prompt.
        pub prompt_id: Option<Label>,
        /// Goes after that.
        pub system: Option<String>,
        /// Continues this conversation, or begins it.
        pub session_id: Option<Label>,
        /// Given to the model as JSON, after the prompt.
        #[serde(default)]
        pub context: Map<String, Value>,
        /// Such as `max_tokens`, `temperature` or `json_schema`.
        #[serde(default)]
        pub parameters: Map<String, Value>,
        #[schemars(range(min = 1, max = LONGEST_TIMEOUT_MS))]
        pub timeout_ms: Option<u64>,
        #[schemars(range(max = 10))]
        pub retries: Option<u32>,
        /// The kind of decision that it is recorded as. `ask` if absent.
        pub kind: Option<Label>,
        pub task_id: Option<TaskId>,
    }

    /// Probes every provider. One that is missing has a status, and is no error.
    pub struct ListProviders {}
}

data! {
    #[schemars(rename = "ModelAnswer")]
    pub struct Answer {
        pub content: String,
        /// 0 if the provider did not say, and then `usage` is absent.
        pub tokens_used: u64,
        pub usage: Option<Used>,
        pub model: Option<String>,
        pub session_id: Label,
        /// `id@version`.
        pub prompt_version: Option<String>,
        /// By which it can be marked.
        pub decision_id: Option<String>,
        /// The first reply was lost, so `content` is the conversation's copy: without secrets, and perhaps cut short.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub from_record: bool,
        #[serde(default)]
        pub metadata: Map<String, Value>,
    }

    pub struct Provider {
        pub name: String,
        /// `api`, `cli` or `local`.
        pub kind: String,
        /// `operative`, `key_missing`, `unreachable` or `unavailable`.
        pub status: String,
        pub detail: String,
        pub model: Option<String>,
        pub latency_ms: u64,
    }

    pub struct Providers {
        pub providers: Vec<Provider>,
    }
}

impl Ask {
    /// How long to repeat it. Even a call whose runner died is answered by then.
    pub fn patience(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.unwrap_or(USUAL_TIMEOUT_MS)) + Duration::from_secs(15)
    }
}
