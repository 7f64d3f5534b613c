//! The service's saved state.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{Code, Name, Refusal};
use serde::{Deserialize, Serialize};

use crate::agent::Agent;

const MAX_AGENTS: usize = 200_000;

/// The recorded state of every ASP id in a workspace.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// By ASP id.
    pub(crate) agents: BTreeMap<String, Agent>,
    /// The position of the newest recorded ASP event, counting from 1.
    pub(crate) position: u64,
    /// For each name, the ASP ids that it has reported on with a source other than `self`.
    pub(crate) reported_on: BTreeMap<Name, BTreeSet<String>>,
}

impl Status {
    pub(crate) fn agent(&self, agent_id: &str) -> Result<&Agent, Refusal> {
        self.agents.get(agent_id).ok_or_else(|| not_registered(agent_id))
    }

    /// Refuses an ASP id that is malformed, or that is new when the workspace has no room for another.
    pub(crate) fn require_may_add(&self, agent_id: &str) -> Result<(), Refusal> {
        if agent_id.contains(char::is_control) {
            return Err(Refusal::invalid("agentId", "it holds a control character"));
        }
        if self.agents.len() >= MAX_AGENTS && !self.agents.contains_key(agent_id) {
            return Err(Code::TooLarge.because(format!("a workspace has at most {MAX_AGENTS} ASP ids; reuse one")));
        }
        Ok(())
    }
}

pub fn not_registered(agent_id: &str) -> Refusal {
    let message = format!("{agent_id:?} is not registered with ASP; it must send a `register` event first");
    Code::UnknownAgent.because(message)
}
