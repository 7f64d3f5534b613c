//! A closed loop of callers, and contenders that take turns.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{FutureExt, future::LocalBoxFuture};
use hdrhistogram::Histogram;
use tokio::task::JoinSet;

use crate::server::Processes;

pub struct Plan {
    pub rounds: usize,
    pub turn: Duration,
    pub peers: bool,
    /// An earlier build of crewbus.
    pub earlier: Option<std::path::PathBuf>,
}

/// One caller. Any refusal is an error, so nothing counts that did not happen.
pub trait Work: Send + 'static {
    /// Runs before each operation, and is no part of its latency.
    fn prepare(&mut self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    fn once(&mut self) -> impl Future<Output = Result<()>> + Send;
}

/// In microseconds.
pub type Latencies = Histogram<u64>;

pub fn latencies() -> Latencies {
    Histogram::new(3).expect("three digits are within its range")
}

trait Callers {
    fn run(&mut self, length: Duration) -> LocalBoxFuture<'_, Result<Latencies>>;
}

impl<W: Work> Callers for Vec<W> {
    fn run(&mut self, length: Duration) -> LocalBoxFuture<'_, Result<Latencies>> {
        let (end, mut callers) = (Instant::now() + length, JoinSet::new());
        for mut work in self.drain(..) {
            callers.spawn(async move {
                let mut times = Vec::new();
                while Instant::now() < end {
                    work.prepare().await?;
                    let began = Instant::now();
                    work.once().await?;
                    times.push(began.elapsed().as_micros() as u64);
                }
                anyhow::Ok((work, times))
            });
        }
        async move {
            let mut all = latencies();
            while let Some(caller) = callers.join_next().await {
                let (work, times) = caller??;
                self.push(work);
                times.into_iter().try_for_each(|time| all.record(time))?;
            }
            Ok(all)
        }
        .boxed_local()
    }
}

pub struct Contender {
    callers: Box<dyn Callers>,
    servers: Processes,
    figures: Figures,
}

/// What a contender's turns came to.
pub struct Figures {
    pub name: String,
    /// Operations a second in each turn.
    pub rates: Vec<f64>,
    pub medians_ms: Vec<f64>,
    /// Over all the turns.
    pub latencies: Latencies,
    /// By program, over all the turns.
    pub cpu: BTreeMap<String, Duration>,
}

/// The lowest, the median and the highest.
pub fn spread(values: &[f64]) -> [f64; 3] {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    [sorted[0], sorted[last / 2].midpoint(sorted[sorted.len() / 2]), sorted[last]]
}

pub fn quantile_ms(latencies: &Latencies, quantile: f64) -> f64 {
    latencies.value_at_quantile(quantile) as f64 / 1e3
}

impl Figures {
    pub fn rate(&self) -> f64 {
        spread(&self.rates)[1]
    }

    pub fn median_ms(&self) -> f64 {
        spread(&self.medians_ms)[1]
    }

    pub fn p99_ms(&self) -> f64 {
        quantile_ms(&self.latencies, 0.99)
    }
}

impl Contender {
    pub fn new<W: Work>(name: impl Into<String>, servers: Processes, callers: Vec<W>) -> Self {
        let (rates, medians_ms, cpu) = Default::default();
        let figures = Figures { name: name.into(), rates, medians_ms, latencies: latencies(), cpu };
        Self { callers: Box::new(callers), servers, figures }
    }

    async fn take_turn(&mut self, length: Duration) -> Result<()> {
        self.callers.run(length / 3).await?;
        let (before, began) = (self.servers.cpu_with_ours()?, Instant::now());
        let turn = self.callers.run(length).await?;
        self.figures.rates.push(turn.len() as f64 / began.elapsed().as_secs_f64());
        self.figures.medians_ms.push(quantile_ms(&turn, 0.5));
        for (program, after) in self.servers.cpu_with_ours()? {
            let used = after.saturating_sub(before.get(&program).copied().unwrap_or_default());
            *self.figures.cpu.entry(program).or_default() += used;
        }
        Ok(self.figures.latencies.add(turn)?)
    }
}

/// Gives each contender a turn, round after round, so that a noisy minute falls on them all.
pub async fn race(plan: &Plan, mut contenders: Vec<Contender>) -> Result<Vec<Figures>> {
    for _ in 0..plan.rounds {
        for contender in &mut contenders {
            contender.take_turn(plan.turn).await.with_context(|| contender.figures.name.clone())?;
        }
    }
    Ok(contenders.into_iter().map(|contender| contender.figures).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_number_lies_between_the_middle_two() {
        assert_eq!(spread(&[9.0, 1.0, 4.0]), [1.0, 4.0, 9.0]);
        assert_eq!(spread(&[9.0, 1.0, 4.0, 2.0]), [1.0, 3.0, 9.0]);
    }
}
