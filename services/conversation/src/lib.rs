//! The `conversation` service: approves each call to a model, charges for it, and keeps its messages.
//!
//! Invariants: a call is approved only if its agent may take on work and is within its budgets. It is recorded before
//! it is made, so a repeat of its request does not make it again. Only a conversation's own agent may add to it, and only
//! that agent and the Chief may read it.
//!
//! No model is called from here, and no API key is kept here, because what this service receives goes into the ledger.
//! The `runner` service makes the calls, and sends only redacted copies of the messages.

mod apply;
mod calls;
mod history;
mod state;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    conversation::{Event, Request},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, RateLimiter, Service, StatefulService};

use crate::state::CallTimeout;
pub use crate::state::Conversations;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Conversations>()
}

impl Service for Conversations {
    const NAME: ServiceName = ServiceName::Conversation;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = CallTimeout;
    /// Limits the bytes of ledger that each agent's calls take. The replica's own limit cannot do that, since all these
    /// requests come from the runner. It is made on first use.
    type LeaderMemory = Option<RateLimiter>;

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::History(request) => history::show(&request.session_id, cx),
            Request::Begin(request) => self.begin_call(request, cx),
            Request::End(request) => self.end_call(request, cx),
        }
    }

    fn react(&self, cause: Cause<CallTimeout>, cx: &mut Context<Self>) {
        if let Cause::Timer(CallTimeout { call_id }) = cause {
            self.record_lost_call(call_id, cx);
        }
    }

    fn apply(&mut self, event: &Event, _at: Timestamp, effects: &mut Effects<CallTimeout>) {
        self.apply_event(event, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(CallTimeout, Deadline)> {
        self.open_calls.values().map(|call| (CallTimeout::of(call), Deadline::At(call.ends_by))).collect()
    }
}
