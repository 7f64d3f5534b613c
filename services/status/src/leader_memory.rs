//! What the leader knows and does not record. It starts empty at each takeover.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::usage::TokenUsage;
use crewbus_replica::RateLimiter;
use serde_json::{Map, Value};

/// Both maps are keyed by ASP id.
#[derive(Default)]
pub struct LeaderMemory {
    pub live: BTreeMap<String, LiveState>,
    /// Each caller has a separate limit for each agent that it reports on, so an agent that floods the bus cannot crowd
    /// out its guardrail.
    pub rate_limiters: BTreeMap<String, RateLimiter>,
}

/// What one agent's heartbeats have reported since this leader took over.
#[derive(Default)]
pub struct LiveState {
    /// When the agent last sent an event, on the monotonic clock.
    pub last_event_at: Duration,
    /// The highest `seq` of each sender's heartbeats, by [`crate::asp::sender_key`].
    pub highest_seqs: BTreeMap<String, u64>,
    pub metrics: Map<String, Value>,
    pub activity: Option<String>,
    pub progress_seq: Option<u64>,
    /// Its latest running totals of tokens and cost.
    pub usage: TokenUsage,
    /// Whether those totals have been sent to the `usage` service.
    pub is_usage_sent: bool,
}
