//! A deterministic simulator. It drives the real replica and the real services through faults, in simulated time, and
//! checks the promises of `docs/reliability.md`. The same seed always gives the same run.
//!
//! `crewbus-sim FIRST COUNT` runs `COUNT` seeds from `FIRST`, on every core. With one seed it prints each step.
//!
//! `world` is the event loop, `node` a process that runs a replica, and `agent` a caller. `oracle` holds the checks.
//!
//! All randomness comes from one generator, so adding, removing or reordering a draw changes the run of every seed.

mod agent;
mod broker;
mod call;
mod fault_profile;
mod model_commit;
mod node;
mod oracle;
#[cfg(test)]
mod samples;
mod scenario;
mod services;
mod world;

use std::{
    panic::catch_unwind,
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use crate::{
    scenario::Counts,
    world::{Verbosity, World},
};

const NO_FAILURE: u64 = u64::MAX;

/// A range of seeds that several threads work through.
struct SeedRunner {
    next_seed: AtomicU64,
    end_seed: u64,
    verbosity: Verbosity,
    lowest_failed_seed: AtomicU64,
    totals: Mutex<Counts>,
}

impl SeedRunner {
    /// Runs seeds until none is left that comes before the end of the range and before the lowest failure.
    fn work(&self) {
        loop {
            let seed = self.next_seed.fetch_add(1, Relaxed);
            if seed >= self.end_seed.min(self.lowest_failed_seed.load(Relaxed)) {
                return;
            }
            let Ok(report) = catch_unwind(|| World::new(seed, self.verbosity).run()) else {
                self.lowest_failed_seed.fetch_min(seed, Relaxed);
                return;
            };

            let mut totals = self.totals.lock().expect("no thread panics while it holds the lock");
            for (what, count) in report.counts {
                *totals.entry(what).or_default() += count;
            }
        }
    }
}

/// Returns what happened in all the seeds together, or else the first seed that broke a promise.
fn run_seeds(first_seed: u64, count: u64) -> Result<Counts, u64> {
    let runner = SeedRunner {
        next_seed: AtomicU64::new(first_seed),
        end_seed: first_seed + count,
        verbosity: if count == 1 { Verbosity::EveryStep } else { Verbosity::Quiet },
        lowest_failed_seed: AtomicU64::new(NO_FAILURE),
        totals: Mutex::default(),
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| runner.work());
        }
    });

    match runner.lowest_failed_seed.into_inner() {
        NO_FAILURE => Ok(runner.totals.into_inner().expect("no thread panics while it holds the lock")),
        seed => Err(seed),
    }
}

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let Ok(&[first_seed, count]) = numbers.as_deref() else {
        eprintln!("usage: crewbus-sim FIRST COUNT");
        return ExitCode::from(2);
    };
    match run_seeds(first_seed, count) {
        Ok(counts) => {
            for (what, times) in counts {
                println!("{times:>12}  {what}");
            }
            println!("{count} seeds from {first_seed} kept every promise");
            ExitCode::SUCCESS
        }
        Err(seed) => {
            eprintln!("seed {seed} broke a promise; replay it with: crewbus-sim {seed} 1");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quick_batch_keeps_every_promise_and_reaches_the_hard_cases() {
        let counts = run_seeds(0, 200).expect("this seed broke a promise");
        for case in [
            "deposed",
            "restored a snapshot",
            "found its own write",
            "event lease_expired",
            "event task_unreserved",
            "event task_answered",
            "event task_resumed",
            "event stack_replayed",
            "event task_sent_back",
            "event task_taken_out",
            "event task_shipped",
            "event task_rework_requested",
            "event task_stopped",
            "event task_noted",
            "event escalation_joined",
            "event escalation_withdrawn",
            "event message_settled",
            "event usage_counted",
            "event tool_published",
            "event prompt_moved",
            "event model_called",
            "event hire_settled",
            "event floor_closed",
        ] {
            assert!(counts.contains_key(case), "no seed reached: {case}");
        }
    }

    #[test]
    fn a_seed_replays_exactly() {
        let ledger_digest = |seed| World::new(seed, Verbosity::Quiet).run().ledger_digest;
        assert_eq!(ledger_digest(7), ledger_digest(7));
        assert_ne!(ledger_digest(7), ledger_digest(8));
    }
}
