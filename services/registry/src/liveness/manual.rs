//! The changes of liveness that only a person can make. Asking for the state that an agent has already does nothing.

use crewbus_protocol::{
    Refusal,
    liveness::{Liveness, Trigger},
    registry::{Enable, Retire},
};
use crewbus_replica::{Context, Outcome};

use super::transition::change_liveness;
use crate::{gate::require_evals_since_disabled, queries::agent_reply, state::Registry};

impl Registry {
    pub(crate) fn enable(&self, request: &Enable, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let agent = self.find(&request.name, cx)?;
        if agent.liveness() != Liveness::Active {
            // A definition can become invalid with time, as when its schedule no longer fires soon enough.
            if let Some(definition) = agent.definition() {
                definition.check(cx.now.wall)?;
            }
            if agent.liveness() == Liveness::Disabled {
                require_evals_since_disabled(agent)?;
            }
            change_liveness(agent, Trigger::ReEnabled, reason_or_default(request.reason.as_deref()), None, cx)?;
        }
        agent_reply(&request.name, cx).into()
    }

    pub(crate) fn retire(&self, request: &Retire, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let agent = self.find(&request.name, cx)?;
        if agent.liveness() != Liveness::Retired {
            let trigger = if request.deleted { Trigger::RegistryDeletion } else { Trigger::Retirement };
            change_liveness(agent, trigger, reason_or_default(request.reason.as_deref()), None, cx)?;
        }
        agent_reply(&request.name, cx).into()
    }
}

fn reason_or_default(reason: Option<&str>) -> String {
    reason.unwrap_or("the Chief gave no reason").to_owned()
}
