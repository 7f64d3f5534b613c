//! A request of a simulated agent, from its plan to its answer.

use crewbus_protocol::ServiceName;
use serde_json::Value;

use crate::scenario::Millis;

/// A request that an agent means to send.
pub struct Plan {
    pub service: ServiceName,
    pub verb: &'static str,
    pub body: Value,
}

impl Plan {
    pub fn new(service: ServiceName, verb: &'static str, body: Value) -> Self {
        Self { service, verb, body }
    }
}

/// A request that has been sent, and that is repeated until it has a final answer.
pub struct Call {
    pub service: ServiceName,
    pub verb: &'static str,
    pub body: Value,
    /// It has one if the service remembers the answers to its verb.
    pub request_id: Option<String>,
    /// Its position among its agent's calls, from 1.
    pub number: u64,
    pub first_sent: Millis,
    pub last_sent: Millis,
}
