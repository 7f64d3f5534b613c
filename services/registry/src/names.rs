//! The rules about names: finding the agent that a request names, and checking that a name may be registered.

use crewbus_protocol::{Code, Name, Refusal, liveness::Liveness};
use crewbus_replica::Context;

use crate::state::{RegisteredAgent, Registry};

/// A further name is refused. Retired agents count.
const MAX_AGENTS: usize = 100_000;

impl Registry {
    pub(crate) fn find(&self, name: &Name, cx: &Context<Self>) -> Result<&RegisteredAgent, Refusal> {
        cx.crew.require_known(name)?;
        // A name that is known and not registered is a reserved one, such as `chief`.
        self.get(name).ok_or_else(|| reserved_name(name))
    }

    /// Refuses a name that cannot be registered or changed. Otherwise it returns the agent, if that exists already.
    /// `names_in_request` is how many names the request could add in all.
    pub(crate) fn require_usable_name(
        &self,
        name: &Name,
        names_in_request: usize,
    ) -> Result<Option<&RegisteredAgent>, Refusal> {
        if name.is_reserved() {
            return Err(reserved_name(name));
        }
        let Some(agent) = self.get(name) else {
            if self.agents.len() + names_in_request > MAX_AGENTS {
                let message = format!("a workspace has at most {MAX_AGENTS} agents; use another workspace");
                return Err(Code::TooLarge.because(message));
            }
            return Ok(None);
        };

        if agent.name != *name {
            let message = format!("{} exists, and names must differ by more than case", agent.name);
            return Err(Refusal::invalid("name", message));
        }
        if agent.liveness() == Liveness::Retired {
            Liveness::Retired.require_working(name)?;
        }
        Ok(Some(agent))
    }
}

fn reserved_name(name: &Name) -> Refusal {
    Refusal::invalid("name", format!("{name} is reserved: no agent is called chief, crew or bus-anything"))
}
