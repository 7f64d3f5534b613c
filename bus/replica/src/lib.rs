//! One copy of a stateful service: leadership, batching, dedup, timers, the outbox and following.
//!
//! There is no I/O here, and no clock. A driver feeds a [`Replica`] with [`Input`]s and the time, and carries out
//! its [`Output`]s; `crewbus-nats` does that on JetStream. A service is only its rules: see [`Service`].

mod allowances;
pub mod base;
pub mod chain;
mod crew;
mod dedup;
pub mod diff;
mod finished;
mod io;
mod leader;
mod migration;
mod outbox;
pub mod record;
mod replica;
mod rollup;
mod service;
mod snapshot;
mod standby;
mod state;
pub mod story;
mod tally;
mod timers;

pub use allowances::Allowances;
pub use crew::Crew;
pub use dedup::Answers;
pub use finished::{Finished, Index, MemoryIndex, page};
pub use io::{Beacon, Input, Now, Output, Peer, Request, Stored, Written};
pub use migration::{Migration, Saved, Version};
pub use replica::{Fault, Replica, Settings};
pub use rollup::{Query, Rollup, Series};
pub use service::{Cause, Context, Effects, Outcome, Reply, Service};
pub use tally::Tally;
pub use timers::When;
