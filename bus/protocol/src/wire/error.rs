//! Replies and refusals. A refusal has a code that never changes, and a sentence that says what to do about it.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

/// Enough room for most replies.
const REPLY_CAPACITY_BYTES: usize = 1_024;
/// How every successful reply begins.
const SUCCESS_PREFIX: &[u8] = br#"{"ok":true"#;

string_enum! {
    /// The kind of a refusal, for programs to act on.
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
    /// The CLI's exit code for a refusal of this kind.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Invalid | Self::TooLarge => 1,
            Self::Unavailable => 4,
            _ => 3,
        }
    }

    /// Whether the request may still take effect, and so should be repeated under the same id.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Unavailable | Self::RateLimited)
    }

    /// A refusal with this code.
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into(), details: Map::new() }
    }
}

data! {
    /// Why a request was not carried out. With the code `unavailable` it may have been carried out after all, so retry
    /// it with the same `request_id`.
    #[derive(thiserror::Error)]
    #[error("{message}")]
    pub struct Refusal {
        pub code: Code,
        /// What went wrong and what to do about it, for a person or a model to read.
        pub message: String,
        /// What a program needs to act on the refusal, such as `holder`, `field`, `line` or `cycle`.
        #[serde(flatten)]
        pub details: Map<String, Value>,
    }
}

impl Refusal {
    /// A refusal of bad input in one field.
    pub fn invalid(field: &str, message: impl std::fmt::Display) -> Self {
        Code::Invalid.because(format!("{field}: {message}")).with_detail("field", field)
    }

    /// Adds an entry to [`Self::details`].
    pub fn with_detail(mut self, key: &str, value: impl Serialize) -> Self {
        self.details.insert(key.to_owned(), serde_json::to_value(value).expect("details are plain data"));
        self
    }

    /// The reply that carries this refusal.
    pub fn to_json(&self) -> String {
        serde_json::json!({ "ok": false, "error": self }).to_string()
    }
}

/// The successful reply that has the fields of `result`, which must serialise as an object or as `null`.
pub fn success_reply(result: &impl Serialize) -> String {
    // `#[serde(flatten)]` would give the same text, but it compiles a second serializer for each type of result.
    let mut reply = Vec::with_capacity(REPLY_CAPACITY_BYTES);
    reply.extend_from_slice(SUCCESS_PREFIX);
    serde_json::to_writer(&mut reply, result).expect("replies are plain data");
    join_prefix_and_result(reply)
}

/// Turns `{"ok":true{"a":1}` into `{"ok":true,"a":1}`.
fn join_prefix_and_result(mut reply: Vec<u8>) -> String {
    let start = SUCCESS_PREFIX.len();
    match &reply[start..] {
        b"{}" | b"null" => {
            reply.truncate(start);
            reply.push(b'}');
        }
        [b'{', ..] => reply[start] = b',',
        _ => panic!("a reply must be an object"),
    }
    String::from_utf8(reply).expect("JSON is text")
}

/// Reads a reply, which may be a refusal. For a verb's own reply type, prefer `Verb::decode_reply`.
pub fn read_reply<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Refusal> {
    check_reply(reply)?;
    serde_json::from_slice(reply).map_err(unreadable_reply)
}

/// Gives the refusal that a reply carries, if it has one. A successful reply is not parsed.
pub fn check_reply(reply: &[u8]) -> Result<(), Refusal> {
    #[derive(Deserialize)]
    struct Envelope {
        error: Option<Refusal>,
    }

    if reply.starts_with(SUCCESS_PREFIX) {
        return Ok(());
    }
    let envelope: Envelope = serde_json::from_slice(reply).map_err(unreadable_reply)?;
    match envelope.error {
        Some(refusal) => Err(refusal),
        None => Ok(()),
    }
}

fn unreadable_reply(error: serde_json::Error) -> Refusal {
    Code::Unavailable.because(format!("the bus sent a reply that this program cannot read ({error}); upgrade it"))
}
