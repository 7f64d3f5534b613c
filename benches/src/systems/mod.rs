//! The systems that are measured: how each is started, and how it does each kind of work in its own idiom.
//!
//! All of them sync every write to disk before they answer.

pub mod asp;
pub mod bus;
pub mod callers;
pub mod cluster;
pub mod etcd;
pub mod nats;
pub mod postgres;
pub mod valkey;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

/// This is longer than a row takes, so that no lease expires while other contenders have their turns.
const LEASE_TTL_MS: u64 = 3_600_000;
const MAX_CONCURRENT_SETUP_CALLS: usize = 64;

const TASK_TITLE: &str = "Fix the login timeout";
const VERDICT_EVIDENCE: &str = "the tests pass";
const MESSAGE_TEXT: &str = "The schema change is merged; rebase before you touch the migrations.";

/// The number of threads that `crewbus up` gives its broker.
///
/// Go's default of all the cores is slower on a small machine, for etcd too.
fn half_the_cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2))
}

/// The file that the caller with this number leases again and again.
pub fn leased_file(caller: usize) -> String {
    format!("file:bench/src/module{}/file{caller}.rs", caller % 16)
}

/// Runs a setup step for each index below `count`, many at once, and returns the results in order.
pub async fn run_concurrently<T, F>(count: usize, step: impl Fn(usize) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<T>>,
{
    stream::iter(0..count).map(step).buffered(MAX_CONCURRENT_SETUP_CALLS).try_collect().await
}
