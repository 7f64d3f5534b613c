//! One copy of a stateful service: leadership, batched writes, deduplication, timers and messages between services.
//!
//! A service is only its rules: see [`Service`]. A [`Replica`] runs those rules on a ledger. One replica of each
//! service is the leader, which decides requests and appends the results to the ledger as records. The others are
//! standbys, which replay those records and take over when the leader is gone.
//!
//! There is no I/O here, and no clock. A *driver* feeds the replica with [`Input`]s and the time, and carries out its
//! [`Output`]s. `crewbus-nats` is the driver for JetStream, and `tests/sim` has one for a simulated broker.
//!
//! To read the code, start with `service`, then `state_machine`, `standby` and `leader`.

mod archive;
pub mod base;
pub mod chain;
mod core;
mod counter;
mod crew;
mod dedup;
pub mod diff;
mod dyn_service;
mod error;
mod head;
mod io;
mod json;
mod leader;
mod migration;
mod outbox;
mod rate_limiter;
pub mod record;
mod replica;
mod rollup;
mod service;
mod settings;
mod snapshot;
mod standby;
mod state;
mod state_machine;
pub mod story;
mod time;
mod timers;
#[cfg(test)]
mod upgrade_tests;
mod version;

pub use archive::{Finished, Index, MemoryIndex, page};
pub use counter::Tally;
pub use crew::Crew;
pub use dedup::Answers;
pub use error::Fault;
pub use io::{Beacon, Input, Output, Peer, Request, Written};
pub use migration::{Migration, Saved};
pub use rate_limiter::Allowances;
pub use record::Stored;
pub use replica::Replica;
pub use rollup::{Query, Rollup, Series};
pub use service::{Cause, Context, Effects, Outcome, Reply, Service};
pub use settings::Settings;
pub use time::Now;
pub use timers::When;
pub use version::Version;
