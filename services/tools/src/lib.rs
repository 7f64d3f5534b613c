//! The `tools` service: the registry of tools, and the record of calls to them.
//!
//! Invariants: a published version never changes. An agent calls only the tools that its tool set names. A call is
//! recorded before it is made, so a repeat of its request does not make it again.
//!
//! No tool is called from here, and no credential is kept here, because what this service receives goes into the ledger.
//! The `invoker` service makes the calls. It asks this service to approve each one, and sends only redacted copies of
//! the input and the output.

mod admit;
mod apply;
mod calls;
mod publish;
mod query;
mod state;
#[cfg(test)]
mod tests;
mod tool_set;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    tools::{Event, Request},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, RateLimiter, Service, StatefulService};

use crate::state::CallTimeout;
pub use crate::state::Catalog;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Catalog>()
}

impl Service for Catalog {
    const NAME: ServiceName = ServiceName::Tools;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = CallTimeout;
    /// Limits the bytes of ledger that each agent's calls take. The replica's own limit cannot do that, since all these
    /// requests come from the invoker. It is made on first use.
    type LeaderMemory = Option<RateLimiter>;

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::Publish(request) => self.publish(request, cx),
            Request::Deprecate(request) => self.deprecate(request, cx),
            Request::Show(request) => self.show(&request.tool, cx),
            Request::List(request) => self.list(request, cx),
            Request::Stats(request) => self.stats(request, cx),
            Request::Begin(request) => self.begin_call(request, cx),
            Request::ShowOpenCall(request) => self.show_call(&request.call_id, cx),
            Request::End(request) => self.end_call(request, cx),
        }
    }

    fn react(&self, cause: Cause<CallTimeout>, cx: &mut Context<Self>) {
        if let Cause::Timer(CallTimeout { call_id }) = cause {
            self.record_lost_call(&call_id, cx);
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<CallTimeout>) {
        self.apply_event(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(CallTimeout, Deadline)> {
        self.open_calls.values().map(|open| (CallTimeout::of(&open.call), Deadline::At(open.ends_by))).collect()
    }
}
