//! The adapter for Agent2Agent (A2A), a protocol by which one agent gives a task to another over HTTP.
//!
//! It works in both directions:
//!
//! - An *inbound task* is one that an outside caller has given to the crew.
//! - An *outbound task* is one of the crew's that a remote A2A agent is doing.
//!
//! Like every adapter, it has three parts:
//!
//! - The rules, [`A2aAdapter`], keep its state in the ledger and do no I/O.
//! - The [`routes`] run in the gateway. They turn each HTTP request into bus requests, with the caller's own token.
//! - The jobs, [`run_jobs`], run in the process that leads the service. They call remote agents, copy the status of the
//!   crew's tasks to inbound tasks, and send push notifications. They record each step through a verb of the rules, so
//!   a new leader's jobs can carry on from there.
//!
//! The adapter decides nothing about a task. The `delegation` service does, and the adapter uses its public verbs.

pub mod card;
mod dialect;
mod jobs;
mod parts;
mod push_cipher;
mod routes;
mod rules;
mod settings;
mod task_json;

use std::time::Duration;

use crewbus_replica::StatefulService;

pub use jobs::run_jobs;
pub use push_cipher::Seal;
pub use routes::routes;
pub use rules::A2aAdapter;
pub use settings::Setting;

/// How long the bus may hold a request that waits for a change. The request is then sent again.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(3_600);

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<A2aAdapter>()
}
