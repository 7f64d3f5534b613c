//! Announces changes to the services that follow this one.
//!
//! Those services know only the crew's names, so nothing is announced about any other ASP id.

use crewbus_protocol::{
    Name,
    service_message::{AgentChange, Availability},
};
use crewbus_replica::{Context, Crew};

use crate::{agent::Agent, state::Status};

/// The ASP id as a name, if it is a crew member's name.
pub fn crew_name(agent_id: &str, crew: &Crew) -> Option<Name> {
    let name = agent_id.parse().ok()?;
    crew.is_known(&name).then_some(name)
}

pub fn announce(agent_id: &str, change: AgentChange, cx: &mut Context<Status>) {
    if let Some(name) = crew_name(agent_id, cx.crew) {
        cx.announce(&name, change);
    }
}

/// Announces that the agent's run is back, so that it can be given leases and claims again.
pub fn announce_run_resumed(agent: &Agent, cx: &mut Context<Status>) {
    // An agent that is known only from its telemetry was never announced to have a run.
    if agent.snapshot.is_inferred() {
        return;
    }
    let run = agent.snapshot.run.clone();
    let change = if agent.snapshot.stale { AgentChange::RunRecovered(run) } else { AgentChange::RunStarted(run) };
    announce(agent.id(), change, cx);
}

/// Announces what work the agent will take, if that has changed. `update` makes the new value from the current one.
pub fn announce_availability(
    agent_id: &str,
    update: impl FnOnce(&Availability) -> Availability,
    cx: &mut Context<Status>,
) {
    let Ok(name) = agent_id.parse::<Name>() else { return };
    let Some(current) = cx.crew.availability(&name) else { return };

    let updated = update(current);
    if updated != *current {
        announce(agent_id, AgentChange::AvailabilityChanged(updated), cx);
    }
}
