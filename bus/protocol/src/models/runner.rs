//! The `runner` service, which holds the API keys and calls the models.
//!
//! It keeps no state, so any process that runs it may answer a request.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::{
    Label, TaskId, limits,
    usage::TokenUsage,
    verb::{ANYONE, MEMBERS},
};

pub const DEFAULT_TIMEOUT_MS: u64 = 60_000;
/// This is well inside the time for which a request id is remembered.
pub const MAX_TIMEOUT_MS: u64 = 480_000;
/// The `kind` of a call that is a whole attempt at a task. If it fails, the attempt counts as the error.
pub const ATTEMPT_KIND: &str = "answer";
/// The time that the bus needs, after a call's timeout, to answer for a runner that has died.
const REPLY_MARGIN: Duration = Duration::from_secs(15);

verbs! {
    service: Runner, schemas: "runner";
    "ask" Ask -> ModelAnswer, Deduplicated, MEMBERS, max_bytes: limits::MAX_PART_BYTES;
    "providers" ListProviders -> Providers, Immediate, ANYONE;
}

requests! {
    /// Asks a model, and charges the usage to the caller. Keep repeating this with the same `request_id` until its
    /// timeout has passed.
    #[derive(Default)]
    pub struct Ask {
        /// A provider's name, or `name:model`. The caller's definition supplies what is left out, and failing that the
        /// runner's default provider does.
        #[serde(default)]
        #[schemars(length(max = 200))]
        pub provider: String,
        #[schemars(length(min = 1))]
        pub prompt: String,
        /// A deployed prompt. The version that is being served becomes the system prompt.
        pub prompt_id: Option<Label>,
        /// A system prompt, which follows the text of `prompt_id`.
        pub system: Option<String>,
        /// Continues this conversation, or begins it.
        pub session_id: Option<Label>,
        /// Given to the model as JSON, after the prompt.
        #[serde(default)]
        pub context: Map<String, Value>,
        /// Settings for the model, such as `max_tokens`, `temperature` or `json_schema`.
        #[serde(default)]
        pub parameters: Map<String, Value>,
        /// The default is one minute.
        #[schemars(range(min = 1, max = MAX_TIMEOUT_MS))]
        pub timeout_ms: Option<u64>,
        #[schemars(range(max = 10))]
        pub retries: Option<u32>,
        /// The kind of decision to record the call as. The default is `ask`.
        pub kind: Option<Label>,
        pub task_id: Option<TaskId>,
    }

    /// Probes every provider, and lists them with their status. A provider that is missing is not an error.
    pub struct ListProviders {}
}

data! {
    /// A model's answer.
    pub struct ModelAnswer {
        pub content: String,
        /// 0 if the provider did not report its usage. `usage` is then absent.
        pub tokens_used: u64,
        /// The total of all the models that took part.
        pub usage: Option<TokenUsage>,
        pub model: Option<String>,
        pub session_id: Label,
        /// The prompt that was used, as `id@version`.
        pub prompt_version: Option<String>,
        /// The id by which the answer can be marked.
        pub decision_id: Option<String>,
        /// Whether the first reply was lost, so that `content` is the conversation's copy. That has no secrets, and may
        /// be truncated.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub from_record: bool,
        #[serde(default)]
        pub metadata: Map<String, Value>,
    }

    /// A provider of models, and whether it works.
    pub struct Provider {
        pub name: String,
        /// `api`, `cli` or `local`.
        pub kind: String,
        /// `operative`, `key_missing`, `unreachable` or `unavailable`.
        pub status: String,
        pub detail: String,
        pub model: Option<String>,
        pub latency_ms: u64,
        /// Its vendor's name, by which manifests know it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub alias: Option<String>,
        /// Whether it answers the calls that name no provider.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub is_default: bool,
    }

    /// All the providers.
    pub struct Providers {
        pub providers: Vec<Provider>,
    }
}

impl Provider {
    /// Whether a call that gives this name reaches this provider. The empty name stands for the default one.
    pub fn has_name(&self, name: &str) -> bool {
        self.name == name || self.alias.as_deref() == Some(name) || (name.is_empty() && self.is_default)
    }
}

impl Ask {
    /// How long a client should wait for the reply. By then, even a call whose runner died has been answered.
    pub fn reply_timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS)) + REPLY_MARGIN
    }
}
