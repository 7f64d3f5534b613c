//! The time and memory that `crewbus up` needs to start, with a short history and with a long one.

use std::time::Instant;

use anyhow::Result;
use crewbus_bench::{
    measure::{Caller, Options},
    report::{Section, TargetResult, format_median_and_range, format_number, format_table},
    statistics::median,
};
use crewbus_protocol::{delegation::Add, ledger::Health};
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;

use crate::systems::{
    bus::Bus,
    callers::{LeaseCaller, MessageCaller, TaskCaller, acquire_request, add_task_request},
    leased_file, run_concurrently,
};

const SHORT_HISTORY_EVENTS: usize = 10_000;
const LONG_HISTORY_EVENTS: usize = 1_000_000;
/// How many workers write the history.
const WORKERS: usize = 64;
/// How many leases stay held, and also how many tasks stay unfinished. Each is one event.
const LIVE_ITEMS: usize = 1_000;
/// A cycle is one task's life (six events), one lease's (two) and one message's (two).
const EVENTS_PER_CYCLE: usize = 10;

/// A bus with a history. It has the same agents, leases and unfinished tasks however long the history is.
struct BusWithHistory {
    bus: Bus,
    events: usize,
    ledger_bytes: u64,
}

/// The figures of several starts of one bus.
#[derive(Default)]
struct Starts {
    times_ms: Vec<f64>,
    memory_mb: Vec<f64>,
}

impl BusWithHistory {
    async fn create(events: usize) -> Result<Self> {
        let bus = Bus::up()?;
        let task_callers = TaskCaller::connect_all(&bus, WORKERS, WORKERS).await?;
        let holder = bus.connect_agent("holder").await?;
        run_concurrently(LIVE_ITEMS, async |index| {
            holder.call(&acquire_request(&leased_file(LIVE_ITEMS + index))).await?;
            holder.call(&Add { to: Some(holder.me().clone()), ..add_task_request() }).await?;
            Ok(())
        })
        .await?;

        let cycles = (events - 2 * LIVE_ITEMS).div_ceil(EVENTS_PER_CYCLE * WORKERS);
        let writers = task_callers.into_iter().enumerate().map(|(index, tasks)| write_history(index, tasks, cycles));
        try_join_all(writers).await?;

        let ledger_bytes = holder.call(&Health {}).await?.bytes;
        Ok(Self { bus, events, ledger_bytes })
    }

    /// Stops the bus with this signal, starts it again, and adds that start's figures to `starts`.
    fn restart(&mut self, signal: Signal, starts: &mut Starts) -> Result<()> {
        self.bus.stop_up(signal)?;
        let started = Instant::now();
        self.bus.start_up()?;
        starts.times_ms.push(started.elapsed().as_secs_f64() * 1e3);
        starts.memory_mb.push(self.bus.processes().memory_mb()?.values().sum());
        Ok(())
    }

    fn table_row(&self, how_stopped: &str, starts: &Starts) -> [String; 3] {
        let events = format_number(self.events as f64);
        let ledger_mb = format_number(self.ledger_bytes as f64 / 1e6);
        [
            format!("{events} events ({ledger_mb} MB), after {how_stopped}"),
            format_median_and_range(&starts.times_ms),
            format_median_and_range(&starts.memory_mb),
        ]
    }
}

/// Has one worker finish this many tasks, leases and messages.
async fn write_history(index: usize, mut tasks: TaskCaller, cycles: usize) -> Result<()> {
    let mut leases = LeaseCaller::new(tasks.worker.clone(), &leased_file(index));
    let mut messages = MessageCaller::new(tasks.worker.clone(), tasks.judge.clone()).await?;
    for _ in 0..cycles {
        // The first call on `leases` acquires, and the second releases.
        leases.run_once().await?;
        tasks.run_once().await?;
        leases.run_once().await?;
        messages.run_once().await?;
    }
    Ok(())
}

pub async fn measure(options: &Options) -> Result<Section> {
    let mut short = BusWithHistory::create(SHORT_HISTORY_EVENTS).await?;
    let mut long = BusWithHistory::create(LONG_HISTORY_EVENTS).await?;

    let mut rows = Vec::new();
    let mut targets = Vec::new();
    // The kills come first, since a clean stop leaves the next start less to do.
    for (signal, how_stopped) in [(Signal::SIGKILL, "`kill -9`"), (Signal::SIGINT, "a clean stop")] {
        let mut short_starts = Starts::default();
        let mut long_starts = Starts::default();
        for _ in 0..options.rounds {
            short.restart(signal, &mut short_starts)?;
            long.restart(signal, &mut long_starts)?;
        }
        rows.push(short.table_row(how_stopped, &short_starts));
        rows.push(long.table_row(how_stopped, &long_starts));

        let time_ratio = median(&long_starts.times_ms) / median(&short_starts.times_ms);
        let memory_ratio = median(&long_starts.memory_mb) / median(&short_starts.memory_mb);
        targets.push(TargetResult::at_most(2.0, time_ratio, &format!("the time with 10,000, after {how_stopped}")));
        targets.push(TargetResult::at_most(2.0, memory_ratio, &format!("the memory with 10,000, after {how_stopped}")));
    }
    Ok(Section::new("Start with 1,000,000 events", format_table(["", "ms until ready", "MB then"], rows), targets))
}
