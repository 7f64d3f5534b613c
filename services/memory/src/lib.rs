//! The assumption registry.
//!
//! Invariant: an assumption is `verified` only while its latest run held and is fresh. No reading of the docs makes it
//! so, or clears a failure.

mod assumptions;
mod evidence;
mod failing;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    AssumptionId, Refusal, ServiceName, Timestamp,
    between::Tell,
    memory::{Event, Request},
};
use crewbus_replica::{Cause, Context, Effects, Outcome, Service, When};

pub use crate::assumptions::Memory;

type Cx<'a, 'b> = &'a mut Context<'b, Memory>;
type Decided = Result<Outcome<Memory>, Refusal>;

impl Service for Memory {
    const NAME: ServiceName = ServiceName::Memory;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];

    type Request = Request;
    type Event = Event;
    /// When this one's verification goes stale.
    type Timer = AssumptionId;
    type Memory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Assume(assume) => self.assume(assume, cx),
            Request::Confirm(confirm) => self.confirm(confirm, cx),
            Request::Refute(refute) => self.refute(refute, cx),
            Request::Import(import) => self.import(import, cx),
            Request::Show(show) => assumptions::reply(&self.find(&show.id)?.id, None).into(),
            Request::List(list) => self.list(list),
        }
    }

    fn react(&self, cause: Cause<AssumptionId>, cx: Cx) {
        match cause {
            Cause::Timer(assumption_id) => cx.record(Event::AssumptionStale { assumption_id }),
            Cause::Told(Tell::Rests { task_id, on }) => self.rest(task_id, on, cx),
            Cause::Told(Tell::Answer { ticket, reply }) => self.go_on(ticket, &reply, cx),
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, _: Timestamp, effects: &mut Effects<AssumptionId>) {
        self.record(event, effects);
    }

    fn timers(&self) -> Vec<(AssumptionId, When)> {
        self.assumptions
            .values()
            .filter_map(|one| Some((one.id.clone(), When::At(assumptions::stale_at(one)?))))
            .collect()
    }
}
