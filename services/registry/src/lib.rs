//! Agents' names, definitions, skills, schedules and liveness.
//!
//! Invariants: no two names differ only in case, no agent has a reserved name, and a retired name is never used again.
//! An agent's liveness changes only by a row of `Trigger::leads`, and each change is one `agent_liveness` record.

mod agents;
mod defining;
mod living;
mod monitor;
mod naming;
mod scheduling;
mod skills;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    Name, Refusal, ServiceName, Timestamp,
    registry::{Event, Request, ThresholdsReply},
    service_message::{AgentChange, AgentUpdate, ServiceMessage},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Reply, Service};

pub use crate::agents::Registry;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Time alone can move any agent.
    Sweep,
    /// This one has new evidence, or a new state.
    Review(Name),
    Beat(Name),
}

type Cx<'a, 'b> = &'a mut Context<'b, Registry>;
type Decided = Result<Outcome<Registry>, Refusal>;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Registry>()
}

impl Service for Registry {
    const NAME: ServiceName = ServiceName::Registry;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Add(add) => self.add(add, cx),
            Request::Enrol(enrol) => self.enrol(&enrol.name, cx),
            Request::AssignRole(assign) => self.assign(assign, cx),
            Request::Pause(pause) => self.set_paused(&pause.name, true, &pause.reason, cx),
            Request::Resume(resume) => self.set_paused(&resume.name, false, &resume.reason, cx),
            Request::Show(show) => agents::reply(&self.find(&show.name, &cx)?.name, &cx),
            Request::List(list) => self.list(list, &cx),
            Request::Apply(apply) => self.define_all(apply, cx),
            Request::ShowDefinition(show) => self.show_definition(show, &cx),
            Request::Enable(enable) => self.enable(enable, cx),
            Request::Retire(retire) => self.retire(retire, cx),
            Request::SetThresholds(tune) => living::tune(tune.thresholds, cx),
            Request::ShowThresholds(_) => Reply::success(&ThresholdsReply { thresholds: cx.crew.thresholds() }).into(),
            Request::PublishSkill(teach) => self.teach(teach, cx),
            Request::ListSkills(list) => self.list_skills(list),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: Cx) {
        match cause {
            Cause::Timer(Timer::Sweep) => self.sweep(cx),
            Cause::Timer(Timer::Review(name)) => self.review(&self.agents[&name.case_folded()], cx),
            Cause::Timer(Timer::Beat(name)) => scheduling::beat(&self.agents[&name.case_folded()], cx),
            Cause::Message(ServiceMessage::CalibrationAdded { name, added })
                if self.agents.contains_key(&name.case_folded()) =>
            {
                cx.record_private(&name, Vec::new(), Event::AgentCalibrated { name: name.clone(), added });
            }
            Cause::Message(ServiceMessage::ToolEvalsPassed { name, revision }) => {
                self.release_tools(&name, revision, cx)
            }
            Cause::Message(ServiceMessage::OverBudget { name, reason }) => {
                cx.announce(&name, AgentChange::OverBudget(reason))
            }
            Cause::AgentUpdate(AgentUpdate { name, change: AgentChange::RunStarted(_) | AgentChange::RunEnded(_) }) => {
                let fileless = self.agents.get(&name.case_folded()).filter(|entry| entry.revision.is_none());
                fileless.into_iter().for_each(|entry| _ = living::excuse(entry, cx));
            }
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.record(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        let beats = self
            .agents
            .values()
            .filter_map(|entry| Some((Timer::Beat(entry.name.clone()), Deadline::At(entry.next_beat?))));
        beats.chain((!self.agents.is_empty()).then_some((Timer::Sweep, agents::AT_ONCE))).collect()
    }
}
