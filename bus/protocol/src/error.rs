//! Refusals: a code that never changes, and a sentence that names the way out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::words;

const USUAL_REPLY_BYTES: usize = 1_024;

words! {
    Code {
        Invalid = "invalid",
        TooLarge = "too_large",
        Unauthenticated = "unauthenticated",
        Forbidden = "forbidden",
        RateLimited = "rate_limited",
        NotFound = "not_found",
        UnknownAgent = "unknown_agent",
        AgentDisabled = "agent_disabled",
        AgentPaused = "agent_paused",
        AgentQuarantined = "agent_quarantined",
        LeaseHeld = "lease_held",
        Deadlock = "deadlock",
        StaleFence = "stale_fence",
        StaleRevision = "stale_revision",
        TaskClaimed = "task_claimed",
        TaskBlocked = "task_blocked",
        TaskFinished = "task_finished",
        NothingReady = "nothing_ready",
        SelfVerification = "self_verification",
        DelegationCycle = "delegation_cycle",
        Undecided = "undecided",
        AlreadyDecided = "already_decided",
        BudgetExceeded = "budget_exceeded",
        GateFailed = "gate_failed",
        ToolFailed = "tool_failed",
        ProviderFailed = "provider_failed",
        Unavailable = "unavailable",
    }
}

impl Code {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Invalid | Self::TooLarge => 1,
            Self::Unavailable => 4,
            _ => 3,
        }
    }

    /// Whether the request may yet take effect, and so should be repeated under the same id.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Unavailable | Self::RateLimited)
    }

    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into(), details: Map::new() }
    }
}

/// Why a request was not carried out. With `unavailable` it may have been: retry with the same `request_id`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    pub message: String,
    /// What a program needs to act on the refusal, such as `holder`, `field`, `line` or `cycle`.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Refusal {
    pub fn invalid(field: &str, message: impl std::fmt::Display) -> Self {
        Code::Invalid.because(format!("{field}: {message}")).with("field", field)
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.details.insert(key.to_owned(), serde_json::to_value(value).expect("details are plain data"));
        self
    }

    /// The reply that carries this refusal.
    pub fn to_json(&self) -> String {
        serde_json::json!({ "ok": false, "error": self }).to_string()
    }
}

/// The reply that carries `result`, which must serialise as an object.
pub fn success(result: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Success<'a, T> {
        ok: bool,
        #[serde(flatten)]
        result: &'a T,
    }
    let mut text = Vec::with_capacity(USUAL_REPLY_BYTES);
    serde_json::to_writer(&mut text, &Success { ok: true, result }).expect("replies are plain data");
    String::from_utf8(text).expect("JSON is text")
}

/// Reads either kind of reply.
pub fn read_reply<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Refusal> {
    #[derive(Deserialize)]
    struct Outcome {
        error: Option<Refusal>,
    }
    let unreadable = |error| {
        Code::Unavailable.because(format!("the bus sent a reply that this program cannot read ({error}); upgrade it"))
    };
    if reply.starts_with(br#"{"ok":true"#) {
        return serde_json::from_slice(reply).map_err(unreadable);
    }
    match serde_json::from_slice::<Outcome>(reply).map_err(unreadable)?.error {
        Some(refusal) => Err(refusal),
        None => serde_json::from_slice(reply).map_err(unreadable),
    }
}
