//! The `access` service: each name's tokens and roles, and who may connect to the broker.
//!
//! It promises that:
//! - a connection can publish only under its token's name, and subscribe only to what that name was allowed to see when
//!   it connected;
//! - revoking a name ends all of its tokens and closes its connections, and a new token does not revive them.
//!
//! It never stores a token. The caller generates each one and sends only its hash, so that neither a reply nor a record
//! in the ledger holds a secret. Nor does it check each request: every service does that itself, with the roles that
//! this one announces.
//!
//! [`Access`] is the state and its rules. [`callout`] answers the broker when a client connects, and [`evict`] closes
//! connections that are no longer allowed. Those two keep no state, and ask the service's leader.

mod broker_user;
pub mod callout;
pub mod evict;
mod members;
mod state;
#[cfg(test)]
mod tests;
mod tokens;

use std::convert::Infallible;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    access::{Event, Request},
};
use crewbus_replica::{Context, Effects, Outcome, Service, StatefulService};

use crate::members::member_reply;
pub use crate::state::Access;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Access>()
}

impl Service for Access {
    const NAME: ServiceName = ServiceName::Access;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Registry];

    type Request = Request;
    type Event = Event;
    type Timer = Infallible;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::Issue(request) => self.issue(request, cx),
            Request::Enrol(request) => self.enrol(request, cx),
            Request::Revoke(request) => self.revoke(&request.name, cx),
            Request::Authenticate(request) => self.authenticate(request, cx),
            Request::Whoami(_) => member_reply(cx.caller_name(), cx).into(),
            Request::List(request) => self.list(request),
        }
    }

    fn apply(&mut self, event: &Event, _at: Timestamp, _effects: &mut Effects<Infallible>) {
        self.apply_event(event);
    }
}
