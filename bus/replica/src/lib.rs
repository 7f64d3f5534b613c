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
pub mod chain;
pub mod checkpoint;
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
mod stateful_service;
pub mod test_service;
mod time;
mod timers;
#[cfg(test)]
mod upgrade_tests;
mod version;

pub use archive::{ArchiveIndex, IndexStore, MemoryIndex, Page, paginate};
pub use counter::Counter;
pub use crew::Crew;
pub use dedup::Answers;
pub use error::LedgerError;
pub use io::{Beacon, IncomingRequest, Input, Output, PeerMessage, WriteResult};
pub use migration::{Migration, SavedState};
pub use rate_limiter::RateLimiter;
pub use record::StoredRecord;
pub use replica::Replica;
pub use rollup::{Rollup, RollupQuery, Series};
pub use service::{Cause, Context, Effects, Outcome, Reply, Service};
pub use settings::ReplicaSettings;
pub use stateful_service::{AnyReplica, ControlInput, StatefulService, VerbTable};
pub use time::Now;
pub use timers::Deadline;
pub use version::StateVersion;
