//! What the crew knows: agents' decisions and the trust that those earn, shared observations, and assumptions.
//!
//! Invariant: an assumption is `verified` only while its latest run held and is fresh. No reading of the docs makes it
//! so, or clears a failure.

mod assumptions;
mod decisions;
mod evidence;
mod failing;
mod observations;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    AssumptionId, Refusal, ServiceName, Timestamp,
    memory::{Event, Request},
    service_message::ServiceMessage,
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Service};

pub use crate::assumptions::Memory;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// When this assumption's verification goes stale.
    Stale(AssumptionId),
    /// When to tell the registry of new decisions and marks.
    Report,
}

type Cx<'a, 'b> = &'a mut Context<'b, Memory>;
type Decided = Result<Outcome<Memory>, Refusal>;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Memory>()
}

impl Service for Memory {
    const NAME: ServiceName = ServiceName::Memory;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Assume(assume) => self.assume(assume, cx),
            Request::Confirm(confirm) => self.confirm(confirm, cx),
            Request::Refute(refute) => self.refute(refute, cx),
            Request::Import(import) => self.import(import, cx),
            Request::Show(show) => assumptions::reply(&self.find(&show.id)?.id, None).into(),
            Request::List(list) => self.list(list),
            Request::RecordDecision(record) => self.decisions.record(record, cx),
            Request::Mark(mark) => decisions::mark(mark, cx),
            Request::ListDecisions(list) => decisions::list(list, &cx),
            Request::Measure(measure) => self.decisions.measure(measure, &cx),
            Request::ShowTrust(show) => self.decisions.show_trust(&show.agent_id, &cx),
            Request::Remember(remember) => self.remember(remember, cx),
            Request::Forget(forget) => self.forget(forget, cx),
            Request::Recall(recall) => self.recall(recall, &cx),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: Cx) {
        match cause {
            Cause::Timer(Timer::Stale(assumption_id)) => cx.record(Event::AssumptionStale { assumption_id }),
            Cause::Timer(Timer::Report) => self.decisions.report(cx),
            Cause::Message(ServiceMessage::AttemptEnded { holder, record, verdict }) => {
                self.decisions.attempted(holder, *record, verdict, cx)
            }
            Cause::Message(ServiceMessage::TaskAssumes { task_id, assumption_id: on }) => self.rest(task_id, on, cx),
            Cause::Message(ServiceMessage::ForwardedReply { request_key: ticket, reply }) => {
                self.go_on(ticket, &reply, cx)
            }
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, _: Timestamp, effects: &mut Effects<Timer>) {
        self.record(event, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        let stale = self
            .assumptions
            .values()
            .filter_map(|one| Some((Timer::Stale(one.id.clone()), Deadline::At(assumptions::stale_at(one)?))));
        stale.chain(self.decisions.timer()).collect()
    }
}
