//! The tool registry, and the record of calls.
//!
//! Invariants: a published version never changes. An agent calls only what its tool set names. A call is recorded
//! before it is made, and a repeat of its request does not make it again.
//!
//! The invoker makes the calls, and sends here only what may be stored.

mod calling;
mod catalog;
mod publishing;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    tools::{Event, Request},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, RateLimiter, Service};

pub use crate::catalog::Catalog;

type Cx<'a, 'b> = &'a mut Context<'b, Catalog>;
type Decided = Result<Outcome<Catalog>, Refusal>;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Catalog>()
}

impl Service for Catalog {
    const NAME: ServiceName = ServiceName::Tools;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    /// When the call with this id is given up as lost.
    type Timer = String;
    /// Each agent's quota of the ledger. The runtime's own sees only the invoker.
    type LeaderMemory = Option<RateLimiter>;

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Publish(publish) => self.publish(publish, cx),
            Request::Deprecate(deprecate) => self.deprecate(deprecate, cx),
            Request::Show(show) => self.show(&show.tool, &cx),
            Request::List(list) => self.list(list, &cx),
            Request::Stats(stats) => self.stats(stats, &cx),
            Request::Begin(begin) => self.begin(begin, cx),
            Request::ShowOpenCall(open) => self.show_open(&open.call_id, &cx),
            Request::End(end) => self.end(end, cx),
        }
    }

    fn react(&self, cause: Cause<String>, cx: Cx) {
        if let Cause::Timer(call_id) = cause {
            self.give_up(&call_id, cx);
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<String>) {
        self.record(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(String, Deadline)> {
        self.open.iter().map(|(id, (_, ends_by))| (id.clone(), Deadline::At(*ends_by))).collect()
    }
}
