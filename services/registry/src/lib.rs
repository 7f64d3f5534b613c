//! The `registry` service: each agent's name, definition, schedule and liveness, and the skills that agents can use.
//!
//! It promises that:
//! - no two names differ only in case, no agent has a reserved name, and a retired name is never used again;
//! - an agent cannot write a definition that gives anyone, itself included, more rights than it has;
//! - an agent's liveness changes only as `Trigger::next_state` allows, and each change is one `agent_liveness` event;
//! - only a person enables or retires an agent;
//! - an agent that has evals is enabled, and its tools change, only after they pass, unless the Chief revokes a tool;
//! - each scheduled run fires once, whichever replica leads.
//!
//! It does not enforce an agent's rights in other services, so that their requests never wait for it. It announces
//! each change, and they check their own copy. It also keeps no decisions: `memory` does, and sends their counts here.
//!
//! `state` has the stored types and applies events to them. The other modules hold the rules, and change nothing.

mod add;
mod authority;
mod capabilities;
mod definitions;
mod evidence;
mod gate;
mod liveness;
mod names;
mod pause;
mod queries;
mod schedule;
mod skills;
mod state;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    Name, Refusal, ServiceName, Timestamp,
    registry::{Event, Request},
    service_message::{AgentChange, AgentUpdate, ServiceMessage},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Service, StatefulService};

pub use crate::state::{Registry, Timer};
use crate::{gate::EvalResult, state::IMMEDIATELY};

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Registry>()
}

impl Service for Registry {
    const NAME: ServiceName = ServiceName::Registry;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::Add(request) => self.add(request, cx),
            Request::Enrol(request) => self.enrol(&request.name, cx),
            Request::AssignRole(request) => self.assign_role(request, cx),
            Request::Pause(request) => self.pause(request, cx),
            Request::Resume(request) => self.resume(request, cx),
            Request::Show(request) => self.show(&request.name, cx),
            Request::List(request) => self.list(request, cx),
            Request::Apply(request) => self.apply_definitions(request, cx),
            Request::ShowDefinition(request) => self.show_definition(request, cx),
            Request::Enable(request) => self.enable(request, cx),
            Request::Retire(request) => self.retire(request, cx),
            Request::SetThresholds(request) => liveness::set_thresholds(request.thresholds, cx),
            Request::ShowThresholds(_) => liveness::show_thresholds(cx),
            Request::PublishSkill(request) => self.publish_skill(request, cx),
            Request::ListSkills(request) => self.list_skills(request),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: &mut Context<Self>) {
        match cause {
            Cause::Timer(Timer::ReviewAll) => self.review_all(cx),
            Cause::Timer(Timer::Review(name)) => liveness::review(self.registered(&name), cx),
            Cause::Timer(Timer::ScheduledRun(name)) => schedule::fire(self.registered(&name), cx),
            Cause::Message(ServiceMessage::CalibrationAdded { name, added }) => self.add_calibration(&name, added, cx),
            Cause::Message(ServiceMessage::AgentGated { name, revision, failed, started_at }) => {
                let result = EvalResult { revision, passed: !failed, started_at: started_at.unwrap_or(cx.now.wall) };
                self.on_eval_result(&name, result, cx);
            }
            Cause::Message(ServiceMessage::ToolUpdated { tool, published_at }) => {
                cx.record_private(&Name::crew(), Vec::new(), Event::ToolUpdateNoted { tool, published_at });
            }
            // The other services learn of it by following this one.
            Cause::Message(ServiceMessage::OverBudget { name, reason }) => {
                cx.announce(&name, AgentChange::OverBudget(reason));
            }
            Cause::AgentUpdate(AgentUpdate { name, change: AgentChange::RunStarted(_) | AgentChange::RunEnded(_) }) => {
                self.count_run_as_activity(&name, cx);
            }
            Cause::Message(_) | Cause::AgentUpdate(_) | Cause::WaitEnded(_) => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.apply_event(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        let mut timers = Vec::new();
        for agent in self.agents.values() {
            if let Some(next_run_at) = agent.next_run_at {
                timers.push((Timer::ScheduledRun(agent.name.clone()), Deadline::At(next_run_at)));
            }
        }
        if !self.agents.is_empty() {
            timers.push((Timer::ReviewAll, IMMEDIATELY));
        }
        timers
    }
}
