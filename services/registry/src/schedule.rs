//! Scheduled runs. The event for a run and the request that starts it are stored in one record, so it fires once
//! whichever replica leads.

use crewbus_protocol::{
    ServiceName, Timestamp, definition::Definition, delegation::ScheduledRun, registry::Event, service_message::Caller,
};
use crewbus_replica::Context;

use crate::state::{RegisteredAgent, Registry};

pub(crate) fn next_run_after(definition: &Definition, time: Timestamp) -> Option<Timestamp> {
    definition.schedule.as_ref()?.next_after(time)
}

/// Asks `delegation` to start the run that is due, or skips it if the agent may not take on new work.
pub(crate) fn fire(agent: &RegisteredAgent, cx: &mut Context<Registry>) {
    let Some(definition) = agent.definition() else { return };
    let Some(due) = agent.next_run_at else { return };
    let name = &agent.name;
    // The next run counts from now, so however many were missed, only this one fires.
    let next_run_at = next_run_after(definition, cx.now.wall);

    if cx.crew.is_barred_from_new_work(name) {
        cx.record_private(name, Vec::new(), Event::ScheduledRunSkipped { name: name.clone(), next_run_at });
        return;
    }
    cx.record_for(name, Event::AgentScheduled { name: name.clone(), due, next_run_at });

    // No request waits for the reply, so the request key is empty.
    let request = ScheduledRun { name: name.clone(), idle_behavior: definition.idle_behavior };
    cx.forward_with_key("", Caller::new(ServiceName::Registry.sender_name()), &request);
}
