//! Pausing and resuming an agent. Doing either twice is harmless, and records nothing the second time.

use crewbus_protocol::{
    Refusal,
    registry::{Event, Pause, Resume},
    service_message::AgentChange,
};
use crewbus_replica::{Context, Outcome};

use crate::{queries::agent_reply, state::Registry};

impl Registry {
    pub(crate) fn pause(&self, request: &Pause, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let name = &request.name;
        if !self.find(name, cx)?.paused {
            cx.record_for(name, Event::AgentPaused { name: name.clone(), reason: request.reason.clone() });
            cx.announce(name, AgentChange::Paused);
        }
        agent_reply(name, cx).into()
    }

    pub(crate) fn resume(&self, request: &Resume, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let name = &request.name;
        if self.find(name, cx)?.paused {
            cx.record_for(name, Event::AgentResumed { name: name.clone(), reason: request.reason.clone() });
            cx.announce(name, AgentChange::Resumed);
        }
        agent_reply(name, cx).into()
    }
}
