//! The names, values and units that the parts of the simulator share.

use std::collections::BTreeMap;

use fastrand::Rng;

/// Simulated time in milliseconds: either a length, or the true time since the start of the run.
pub type Millis = u64;

/// How often each kind of fault, request and event came up.
pub type Counts = BTreeMap<String, u64>;

pub const CHIEF: &str = "chief";
pub const JUDGE: &str = "judy";
/// The judge that runs the real merge queue. `JUDGE` passes the submissions that have no commit.
pub const MERGER: &str = "max";
pub const WORKERS: [&str; 3] = ["ana", "bo", "cy"];
/// The agent that calls the services that grant no leases or claims. It has the role `chief`.
pub const CLERK: &str = "clerk";

/// The repository and the branch of the one stack.
pub const REPOSITORY: &str = "r";
pub const BRANCH: &str = "main";

/// What the workers lease. The first contains the second, and the third overlaps with neither.
pub const RESOURCES: [&str; 3] = ["file:r/src", "file:r/src/a.rs", "port:80"];
/// How often a worker sends a heartbeat.
pub const HEARTBEAT_SECONDS: u64 = 1;

/// Whether faults are still being injected.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Faults,
    /// The faults have stopped. Agents now only finish the work that has begun.
    Recovery,
}

/// Draws one of `choices`, each with the same chance.
pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// True with a chance of one in `odds`.
pub fn one_in(rng: &mut Rng, odds: u8) -> bool {
    rng.u8(..odds) == 0
}
