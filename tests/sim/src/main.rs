//! Drives the real replica and the real services through faults, in simulated time. A seed replays exactly.
//!
//! `crewbus-sim FIRST COUNT` runs that many seeds on every core. With one seed it prints each step.

mod agents;
mod backroom;
mod faults;
mod network;
mod node;
mod oracle;
#[cfg(test)]
mod samples;
mod world;

use std::{
    collections::BTreeMap,
    panic::catch_unwind,
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::world::World;

/// How often each kind of fault, request and event came up.
type Counts = BTreeMap<String, u64>;

/// Runs the seeds, and gives what happened in them or the first that broke a promise.
fn run_seeds(first: u64, count: u64) -> Result<Counts, u64> {
    let (next, failed, totals) = (AtomicU64::new(first), AtomicU64::new(u64::MAX), Mutex::new(Counts::new()));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let seed = next.fetch_add(1, Relaxed)
                    && seed < (first + count).min(failed.load(Relaxed))
                {
                    let Ok((counts, _)) = catch_unwind(|| World::new(seed, count == 1).run()) else {
                        failed.fetch_min(seed, Relaxed);
                        break;
                    };
                    let mut totals = totals.lock().expect("no holder panics");
                    counts.into_iter().for_each(|(what, n)| *totals.entry(what).or_default() += n);
                }
            });
        }
    });
    match failed.into_inner() {
        u64::MAX => Ok(totals.into_inner().expect("no holder panics")),
        seed => Err(seed),
    }
}

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let Ok(&[first, count]) = numbers.as_deref() else {
        eprintln!("usage: crewbus-sim FIRST COUNT");
        return ExitCode::from(2);
    };
    match run_seeds(first, count) {
        Ok(counts) => {
            counts.iter().for_each(|(what, n)| println!("{n:>12}  {what}"));
            println!("{count} seeds from {first} kept every promise");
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
        let ledger = |seed| World::new(seed, false).run().1;
        assert_eq!(ledger(7), ledger(7));
        assert_ne!(ledger(7), ledger(8));
    }
}
