//! The adapter for the Open Floor Protocol 1.1, by which several agents share one conversation.
//!
//! In that protocol, participants send *events*, such as utterances and invitations, in JSON *envelopes*. A *floor
//! manager* passes them on, and keeps track of who has the *floor*, which is the right to speak. A conversation may
//! have a *convener*: a participant to which the floor manager *delegates* certain events, to allow or refuse them.
//!
//! This adapter is a floor manager. Like every adapter, it has three parts:
//!
//! - The rules, [`FloorManager`], keep the conversations in the ledger and route their events. They do no I/O.
//! - The [`routes`] run in the gateway. They turn each HTTP request into a bus request, with the caller's own token.
//! - The jobs, [`run_jobs`], run in the process that leads the service. They deliver envelopes to *external agents*,
//!   which are those that the bus calls at a registered address.

mod agent_client;
mod envelope;
mod jobs;
mod routes;
mod rules;

use crewbus_replica::StatefulService;

pub use agent_client::discover;
pub use jobs::run_jobs;
pub use routes::routes;
pub use rules::FloorManager;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<FloorManager>()
}
