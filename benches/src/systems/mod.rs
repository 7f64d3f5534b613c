//! Each system: how it is started, and its own idiom for each kind of work. All of them sync every write.

pub mod bus;
pub mod etcd;
pub mod nats;
pub mod postgres;
pub mod valkey;
pub mod work;

/// Longer than a row takes, so that no lease runs out while other contenders have their turns.
pub const TTL_MS: u64 = 3_600_000;

/// What `up` gives its broker. Go's default of all the cores is slower on a small machine, for etcd too.
pub fn half_the_cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2))
}

/// The file that a caller leases again and again.
pub fn file(caller: usize) -> String {
    format!("file:bench/src/module{}/file{caller}.rs", caller % 16)
}

pub const TITLE: &str = "Fix the login timeout";
pub const EVIDENCE: &str = "the tests pass";
pub const NOTE: &str = "The schema change is merged; rebase before you touch the migrations.";
