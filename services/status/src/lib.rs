//! The `status` service: a server for the Agent Status Protocol (ASP). It keeps each agent's reported state, and
//! derives what an agent cannot report: that it is unreachable, that it has stalled, or that a task has timed out.
//!
//! Invariants: a repeated or late event changes no state. A finished task never leaves its final state. An agent cannot
//! clear a governance state that a higher rank has set, even by registering again.
//!
//! Only changes of state are recorded. A heartbeat that changes nothing restarts a timer and updates the leader's
//! memory, so a fleet can send heartbeats all day without growing the ledger. A new leader therefore shows no metrics
//! until the next heartbeat. It also restarts every countdown, so silence may be noticed late but never early.
//!
//! Nothing is enforced here. If an ASP id is a crew member's name, this service announces that agent's runs and its
//! governance state, and the `lease` and `delegation` services release or revoke what it holds.
//!
//! To read the code, start with `state` and `ingest`.

mod agent;
mod announce;
mod apply;
mod asp;
mod authorize;
mod governance;
mod guardrail;
mod history;
mod ingest;
mod leader_memory;
mod liveness;
mod progress;
mod query;
mod state;
mod telemetry;
#[cfg(test)]
mod tests;
mod timer;
mod usage;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    service_message::ServiceMessage,
    status::{Event, Request},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Service, StatefulService};

pub use crate::state::Status;
use crate::{agent::Agent, leader_memory::LeaderMemory, timer::Timer};

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Status>()
}

impl Service for Status {
    const NAME: ServiceName = ServiceName::Status;
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = LeaderMemory;

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::AspEvent(event) => self.report(event, cx),
            Request::Show(request) => self.show(&request.agent_id, cx),
            Request::List(request) => self.list(request, cx),
            Request::History(request) => self.history(request, cx),
            Request::SetGovernance(request) => self.set_governance(request, cx),
            Request::Observe(request) => self.observe(request, cx),
            Request::ReportProbe(request) => self.report_probe(request, cx),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: &mut Context<Self>) {
        match cause {
            Cause::Timer(timer) => self.on_timer(timer, cx),
            Cause::Message(message) => self.on_message(message, cx),
            Cause::AgentUpdate(_) | Cause::WaitEnded(_) => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.apply_event(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        self.agents.values().flat_map(Agent::timers).collect()
    }
}

impl Status {
    fn on_timer(&self, timer: Timer, cx: &mut Context<Self>) {
        match timer {
            Timer::Silence(agent_id) => self.mark_unreachable(&agent_id, cx),
            Timer::Stall(agent_id) => self.mark_stalled(&agent_id, cx),
            Timer::Forget(agent_id) => self.forget(&agent_id, cx),
            Timer::SendUsage(agent_id) => {
                if let Some(agent) = self.agents.get(&agent_id) {
                    usage::send_heartbeat_totals(agent, cx);
                }
            }
            Timer::TaskDeadline { agent_id, task_id } => self.time_out_task(&agent_id, &task_id, cx),
        }
    }

    fn on_message(&self, message: ServiceMessage, cx: &mut Context<Self>) {
        match message {
            ServiceMessage::HealthObserved { name, state } => self.on_health_observed(&name, &state, cx),
            ServiceMessage::QuarantineEnforced { name, serial, by } => {
                self.on_quarantine_enforced(name, serial, by, cx);
            }
            ServiceMessage::AttemptStateChanged { holder, task_id, fence, state, reason } => {
                self.on_attempt_state_changed(&holder, &task_id, fence, &state, reason, cx);
            }
            _ => {}
        }
    }
}
