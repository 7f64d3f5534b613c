//! Tasks beside a queue in PostgreSQL, and messages beside a JetStream work queue.

use anyhow::Result;
use crewbus_bench::{
    measure::{Contender, Measurements, Options, run_rounds},
    report::{Section, TargetResult},
};
use crewbus_protocol::Role;
use futures_util::future::try_join_all;

use crate::systems::{
    bus::Bus,
    callers::{MessageCaller, TaskCaller},
    nats::Nats,
    postgres::Postgres,
};

const CALLERS: usize = 64;

pub async fn measure_tasks(options: &Options) -> Result<Section> {
    let bus = Bus::up()?;
    let postgres = if options.with_peers { Some(Postgres::start().await?) } else { None };

    let mut contenders = Vec::new();
    for connections in [4, 16, CALLERS] {
        let name = |system| format!("{system}, {connections} connections");
        let callers = TaskCaller::connect_all(&bus, CALLERS, connections).await?;
        contenders.push(Contender::new(name("crewbus"), bus.processes(), callers));
        if let Some(postgres) = &postgres {
            contenders.push(postgres.task_contender(name("PostgreSQL"), CALLERS, connections).await?);
        }
    }

    let results = run_rounds(options, contenders).await?;
    let targets = best_rate_targets(&results, "PostgreSQL, each at its best");
    Ok(Section::of_rates("Tasks, 64 workers", &results, targets))
}

pub async fn measure_messages(options: &Options) -> Result<Section> {
    let bus = Bus::up()?;
    let senders = bus.connect_agents("sender", Role::Agent, CALLERS).await?;
    let readers = bus.connect_agents("reader", Role::Agent, CALLERS).await?;
    let callers = senders.into_iter().zip(readers).map(|(sender, reader)| MessageCaller::new(sender, reader));
    let mut contenders = vec![Contender::new("crewbus", bus.processes(), try_join_all(callers).await?)];

    let nats = if options.with_peers { Some(Nats::start().await?) } else { None };
    if let Some(nats) = &nats {
        contenders.push(nats.queue_contender("work queue, one consumer".into(), CALLERS, 1).await?);
        contenders.push(nats.queue_contender("work queue, a consumer each".into(), CALLERS, CALLERS).await?);
    }

    let results = run_rounds(options, contenders).await?;
    let targets = best_rate_targets(&results, "a JetStream work queue");
    Ok(Section::of_rates("Messages, 64 senders", &results, targets))
}

/// Compares crewbus's fastest contender with the peer's. There is no target if the peer did not run.
fn best_rate_targets(results: &[Measurements], baseline: &str) -> Vec<TargetResult> {
    let (crewbus, peer): (Vec<_>, Vec<_>) = results.iter().partition(|measured| measured.name.starts_with("crewbus"));
    if peer.is_empty() {
        return Vec::new();
    }
    vec![TargetResult::at_least(2.0, best_rate(&crewbus) / best_rate(&peer), baseline)]
}

fn best_rate(results: &[&Measurements]) -> f64 {
    results.iter().map(|measured| measured.median_rate()).fold(0.0, f64::max)
}
