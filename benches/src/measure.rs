//! Measures throughput and latency.
//!
//! A *contender* is one system under one kind of load. The load comes from *callers*, each of which starts its next
//! operation as soon as its last has finished. Contenders are measured in turns.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::task::JoinSet;

use crate::{
    process::{ProcessTree, run_to_end},
    statistics::{Latencies, median},
};

/// The command-line options that the rows need.
pub struct Options {
    /// How many turns each contender gets.
    pub rounds: usize,
    pub turn_duration: Duration,
    /// Whether other systems are measured beside crewbus.
    pub with_peers: bool,
    /// The path of an earlier build of crewbus.
    pub earlier_build: Option<PathBuf>,
}

/// A client that repeats one operation. A refusal must be an error, so that only real work is counted.
pub trait Caller: Send + 'static {
    /// Runs before each operation, and does not count towards its latency.
    fn prepare(&mut self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Performs one operation.
    fn run_once(&mut self) -> impl Future<Output = Result<()>> + Send;
}

/// One operation runs the command from its start to its exit.
impl Caller for Command {
    async fn run_once(&mut self) -> Result<()> {
        run_to_end(self)?;
        Ok(())
    }
}

/// Callers of one type. The trait hides that type, so that different contenders can be in one list.
trait CallerGroup {
    /// Runs all the callers at once for this long.
    fn run_for(&mut self, duration: Duration) -> LocalBoxFuture<'_, Result<Latencies>>;
}

impl<C: Caller> CallerGroup for Vec<C> {
    fn run_for(&mut self, duration: Duration) -> LocalBoxFuture<'_, Result<Latencies>> {
        run_callers(self, duration).boxed_local()
    }
}

/// Moves each caller into a task of its own, and back into the list when its time is up.
async fn run_callers<C: Caller>(callers: &mut Vec<C>, duration: Duration) -> Result<Latencies> {
    let deadline = Instant::now() + duration;
    let mut tasks = JoinSet::new();
    for caller in callers.drain(..) {
        tasks.spawn(run_until(caller, deadline));
    }

    let mut latencies = Latencies::default();
    while let Some(joined) = tasks.join_next().await {
        let finished = joined??;
        callers.push(finished.caller);
        for micros in finished.latencies_us {
            latencies.record(micros)?;
        }
    }
    Ok(latencies)
}

struct FinishedCaller<C> {
    caller: C,
    latencies_us: Vec<u64>,
}

async fn run_until<C: Caller>(mut caller: C, deadline: Instant) -> Result<FinishedCaller<C>> {
    let mut latencies_us = Vec::new();
    while Instant::now() < deadline {
        caller.prepare().await?;
        let started = Instant::now();
        caller.run_once().await?;
        latencies_us.push(started.elapsed().as_micros() as u64);
    }
    Ok(FinishedCaller { caller, latencies_us })
}

/// The results of all a contender's turns.
pub struct Measurements {
    pub name: String,
    /// The operations a second in each turn.
    pub rates: Vec<f64>,
    /// The median latency in each turn.
    pub medians_ms: Vec<f64>,
    /// The latencies of all the turns together.
    pub latencies: Latencies,
    /// The processor time of each program, over all the turns.
    pub cpu_time: BTreeMap<String, Duration>,
}

impl Measurements {
    pub fn median_rate(&self) -> f64 {
        median(&self.rates)
    }

    /// The median of the turns' median latencies.
    pub fn median_ms(&self) -> f64 {
        median(&self.medians_ms)
    }

    pub fn p99_ms(&self) -> f64 {
        self.latencies.p99_ms()
    }
}

/// One system under one kind of load. It becomes one line of a table.
pub struct Contender {
    callers: Box<dyn CallerGroup>,
    servers: ProcessTree,
    measurements: Measurements,
}

impl Contender {
    pub fn new<C: Caller>(name: impl Into<String>, servers: ProcessTree, callers: Vec<C>) -> Self {
        let measurements = Measurements {
            name: name.into(),
            rates: Vec::new(),
            medians_ms: Vec::new(),
            latencies: Latencies::default(),
            cpu_time: BTreeMap::new(),
        };
        Self { callers: Box::new(callers), servers, measurements }
    }

    async fn take_turn(&mut self, duration: Duration) -> Result<()> {
        let warm_up = duration / 3;
        self.callers.run_for(warm_up).await?;

        let cpu_before = self.servers.cpu_time_with_callers()?;
        let started = Instant::now();
        let latencies = self.callers.run_for(duration).await?;
        self.measurements.rates.push(latencies.count() as f64 / started.elapsed().as_secs_f64());
        self.measurements.medians_ms.push(latencies.median_ms());

        for (program, after) in self.servers.cpu_time_with_callers()? {
            let before = cpu_before.get(&program).copied().unwrap_or_default();
            *self.measurements.cpu_time.entry(program).or_default() += after.saturating_sub(before);
        }
        self.measurements.latencies.add(&latencies)
    }
}

/// Gives each contender one turn in each round, so that a noisy minute on the machine affects them all.
///
/// The results are in the order of the contenders.
pub async fn run_rounds(options: &Options, mut contenders: Vec<Contender>) -> Result<Vec<Measurements>> {
    for _ in 0..options.rounds {
        for contender in &mut contenders {
            contender.take_turn(options.turn_duration).await.with_context(|| contender.measurements.name.clone())?;
        }
    }
    Ok(contenders.into_iter().map(|contender| contender.measurements).collect())
}
