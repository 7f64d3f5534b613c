//! The `memory` service, which keeps three things that the crew knows:
//!
//! - *Assumptions* are claims about the outside world that tasks depend on. When one fails, its tasks are held and the
//!   Chief is asked what to do.
//! - *Decisions* are judgements that agents have recorded. Others mark them as accepted or corrected, and an agent's
//!   marks decide how far it is trusted.
//! - *Observations* are notes that agents share. Each is shown with the trust that its author has earned.
//!
//! Invariant: an assumption is `verified` only while its latest run showed that it holds, and that run is recent.
//! Evidence from documentation never verifies an assumption, and never clears a failure.
//!
//! `state` has the stored types and applies events to them. The other modules hold the rules, and change nothing.

mod assumptions;
mod decisions;
mod observations;
mod permissions;
mod state;
#[cfg(test)]
mod tests;
mod trust;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    memory::{Event, Request},
    service_message::ServiceMessage,
};
use crewbus_replica::{Cause, Deadline, Effects, Outcome, Service, StatefulService};

pub use crate::state::{Memory, Timer};

/// What a rule may know, and where it records what it decides.
type Context<'a> = crewbus_replica::Context<'a, Memory>;

/// The result of deciding a request. After an `Err`, nothing that the rule recorded or sent takes effect.
type Decided = Result<Outcome<Memory>, Refusal>;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Memory>()
}

impl Service for Memory {
    const NAME: ServiceName = ServiceName::Memory;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: &mut Context) -> Decided {
        match request {
            Request::Assume(request) => self.assume(request, cx),
            Request::Confirm(request) => self.confirm(request, cx),
            Request::Refute(request) => self.refute(request, cx),
            Request::Import(request) => self.import_assumptions(request, cx),
            Request::Show(request) => self.show_assumption(&request.id),
            Request::List(request) => self.list_assumptions(request),

            Request::RecordDecision(request) => self.record_decision(request, cx),
            Request::Mark(request) => decisions::mark_decision(request, cx),
            Request::ListDecisions(request) => decisions::list_decisions(request, cx),
            Request::Measure(request) => self.measure(request, cx),
            Request::ShowTrust(request) => self.show_trust(&request.agent_id, cx),

            Request::Remember(request) => self.remember(request, cx),
            Request::Forget(request) => self.forget(request, cx),
            Request::Recall(request) => self.recall(request, cx),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: &mut Context) {
        match cause {
            Cause::Timer(Timer::Stale(assumption_id)) => cx.record(Event::AssumptionStale { assumption_id }),
            Cause::Timer(Timer::ReportCalibration) => self.report_calibration(cx),
            Cause::Message(ServiceMessage::AttemptEnded { holder, record, verdict }) => {
                self.record_attempt(&holder, *record, verdict, cx);
            }
            Cause::Message(ServiceMessage::TaskAssumes { task_id, assumption_id }) => {
                self.add_dependent_task(task_id, assumption_id, cx);
            }
            Cause::Message(ServiceMessage::ForwardedReply { request_key, reply }) => {
                self.continue_failure(&request_key, &reply, cx);
            }
            Cause::Message(_) | Cause::AgentUpdate(_) | Cause::WaitEnded(_) => {}
        }
    }

    fn apply(&mut self, event: &Event, _at: Timestamp, effects: &mut Effects<Timer>) {
        self.apply_event(event, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        self.running_timers()
    }
}
