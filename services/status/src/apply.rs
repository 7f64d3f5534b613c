//! How each ledger event changes the service's state.

use crewbus_protocol::{
    Name, Timestamp,
    asp::{AspEvent, EventType, Source},
    status::Event,
};
use crewbus_replica::Effects;

use crate::{
    agent::Agent,
    asp::{is_made_by_bus, source_of},
    history::{Arrival, event_key, for_observers},
    state::Status,
    telemetry::sample_key,
    timer::Timer,
};

impl Status {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        match event {
            Event::StatusChanged { reporter, event } => {
                self.apply_asp_event(reporter, event, Arrival::InOrder, at, effects);
            }
            Event::StatusOutOfOrder { reporter, event } => {
                self.apply_asp_event(reporter, event, Arrival::OutOfOrder, at, effects);
            }
            Event::QuarantineConfirmed { agent: name, by } => {
                let agent = self.agents.get_mut(name.as_str()).expect("only a known agent is quarantined");
                agent.confirm_quarantine(*by);
                effects.wake_waiters(name.to_string());
            }
            Event::TelemetryCounted { agent: agent_id, signal, added, counted } => {
                let agent = self.agents.get_mut(agent_id).expect("an agent is registered before it has telemetry");
                let totals = agent.telemetry.entry(*signal).or_default();
                *totals = totals.combine(*added, u64::saturating_add);
                for (key, amount) in counted {
                    effects.archive(sample_key(agent_id, key), amount);
                }
            }
            Event::AgentForgotten { agent: agent_id } => {
                self.agents.remove(agent_id);
                for agent_ids in self.reported_on.values_mut() {
                    agent_ids.remove(agent_id);
                }
            }
            Event::GuardrailGap { .. } => {}
        }
    }

    /// Adds the event to the history. Only an event that came in order also changes its agent's snapshot.
    fn apply_asp_event(
        &mut self,
        reporter: &Name,
        event: &AspEvent,
        arrival: Arrival,
        at: Timestamp,
        effects: &mut Effects<Timer>,
    ) {
        self.position += 1;
        effects.archive(event_key(self.position), &for_observers(event, arrival));

        let agent = self.agents.entry(event.agent_id.clone()).or_insert_with(|| Agent::new(reporter, event, at));
        agent.remember_event_id(event);
        if arrival == Arrival::OutOfOrder {
            return;
        }
        agent.apply(reporter, event, at, effects);

        if event.event_type == EventType::Register {
            self.reset_seqs_about_others(reporter);
        } else if source_of(event) != Source::Own && !is_made_by_bus(event) {
            self.reported_on.entry(reporter.clone()).or_default().insert(event.agent_id.clone());
        }
    }

    /// A reporter that restarts, such as a guardrail, also numbers its events about other agents from the start again.
    fn reset_seqs_about_others(&mut self, reporter: &Name) {
        let is_reset = |sender: &str| match sender.split_once(' ') {
            Some((name, source)) => name == reporter.as_str() && source != Source::Own.as_str(),
            None => false,
        };
        for agent_id in self.reported_on.remove(reporter).unwrap_or_default() {
            let agent = self.agents.get_mut(&agent_id).expect("a forgotten agent is removed from `reported_on`");
            agent.highest_seqs.retain(|sender, _| !is_reset(sender));
        }
    }
}
