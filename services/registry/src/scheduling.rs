//! Schedules. The record of a beat and the request that acts on it are one write, so it fires once under any leader.

use crewbus_protocol::{ServiceName, delegation::ScheduledRun, registry::Event, service_message::Caller};

use crate::{Cx, agents::Entry};

/// The next one counts from now, so however many were missed, one fires.
pub(crate) fn beat(entry: &Entry, cx: Cx) {
    let Some((definition, due)) = entry.definition().zip(entry.next_beat) else { return };
    let (name, next_beat) = (&entry.name, definition.schedule.as_ref().and_then(|cron| cron.next_after(cx.now.wall)));
    if cx.crew.is_barred_from_new_work(name) {
        return cx.record_private(
            name,
            Vec::new(),
            Event::ScheduledRunSkipped { name: name.clone(), next_run_at: next_beat },
        );
    }
    cx.record_for(name, Event::AgentScheduled { name: name.clone(), due, next_run_at: next_beat });
    let beat = ScheduledRun { name: name.clone(), idle_behavior: definition.idle_behavior };
    cx.forward_with_key("", Caller::new(ServiceName::Registry.sender_name()), &beat);
}
