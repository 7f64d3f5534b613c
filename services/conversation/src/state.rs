//! The service's saved state, and the keys of what it archives.
//!
//! Only the calls that are under way stay in memory. Conversations, their messages and the calls that have ended are in
//! the archive index.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{Label, Name, conversation::Call};
use serde::{Deserialize, Serialize};

/// The ASP health state of an agent whose call has succeeded.
pub const HEALTHY: &str = "healthy";

/// A workspace's calls to models.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversations {
    /// The calls that have begun and have no result yet, by id.
    #[serde(rename = "open")]
    pub(crate) open_calls: BTreeMap<String, Call>,
    /// The agents that this service has reported as unhealthy, such as after a provider's rate limit.
    #[serde(rename = "ailing")]
    pub(crate) unhealthy_agents: BTreeSet<Name>,
}

/// One conversation. Its messages are numbered from 0.
#[derive(Serialize, Deserialize)]
pub struct Session {
    pub agent: Name,
    #[serde(rename = "messages")]
    pub message_count: u64,
}

/// The timer that records an open call as lost.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallTimeout {
    pub call_id: String,
}

impl CallTimeout {
    pub fn of(call: &Call) -> Self {
        Self { call_id: call.call_id.clone() }
    }
}

pub fn session_key(session_id: &Label) -> String {
    format!("session {session_id}")
}

pub fn message_key(session_id: &Label, number: u64) -> String {
    format!("message {session_id}\t{number:012}")
}

pub fn call_key(call_id: &str) -> String {
    format!("call {call_id}")
}
