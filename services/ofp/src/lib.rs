//! A floor manager for the Open Floor Protocol 1.1.
//!
//! [`Hall`] keeps the conversations in the ledger and routes their events. [`routes`] takes envelopes over HTTP with
//! their senders' own tokens, and [`carry`] takes them to outside agents, from the process that leads.

mod courier;
mod envelope;
mod http;
mod rules;

pub use courier::{carry, discover};
pub use http::routes;
pub use rules::Hall;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Hall>()
}
