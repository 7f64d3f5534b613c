//! The one shape of request and answer, whoever the provider is.

use std::{fmt, time::Duration};

use crewbus_protocol::{Timestamp, usage::Used};
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// `user` or `assistant`.
    pub role: String,
    pub content: String,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub system: Option<String>,
    pub messages: Vec<Message>,
    /// `max_tokens`, `temperature` and `json_schema` are put in each format's words. The rest pass as they are.
    pub parameters: Map<String, Value>,
    /// For the whole call, retries included.
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Response {
    pub content: String,
    pub model: Option<String>,
    /// `None` is unknown, which is not zero.
    pub usage: Option<Used>,
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Waiting helps.
    RateLimited,
    /// Only a person can help.
    OutOfQuota,
    Unauthenticated,
    /// An unknown name, or no key, program or model.
    Missing,
    Unreachable,
    TimedOut,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub trouble: Trouble,
    pub message: String,
    pub retry_at: Option<Timestamp>,
    /// A failed call may still have cost something.
    pub usage: Option<Used>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Probe {
    pub name: String,
    /// `api`, `cli` or `local`.
    pub kind: &'static str,
    /// `operative`, `key_missing`, `unreachable` or `unavailable`.
    pub status: &'static str,
    pub detail: String,
    pub model: Option<String>,
    pub latency_ms: u64,
}

impl Failure {
    pub(crate) fn new(trouble: Trouble, message: impl Into<String>) -> Self {
        Self { trouble, message: message.into(), retry_at: None, usage: None }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
