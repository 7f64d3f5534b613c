//! Tasks and messages, each beside the usual queue for the job.

use anyhow::Result;
use crewbus_protocol::Role;
use futures_util::future::try_join_all;

use crate::{
    load::{Contender, Figures, Plan, race},
    report::{Section, Verdict},
    systems::{
        bus::Bus,
        nats::Nats,
        postgres::Postgres,
        work::{Correspondents, Worker},
    },
};

const CALLERS: usize = 64;

/// crewbus comes first, and is held against the peer's faster arrangement.
fn section(title: &'static str, figures: &[Figures], peer: &str) -> Section {
    let best = figures[1..].iter().map(Figures::rate).reduce(f64::max);
    let verdict = best.map(|best| Verdict::at_least(2.0, figures[0].rate() / best, peer));
    Section::of_rates(title, figures, Vec::from_iter(verdict))
}

pub async fn workers(bus: &Bus) -> Result<Vec<Worker>> {
    let (clients, judges) =
        (bus.agents("agent", Role::Agent, CALLERS).await?, bus.agents("judge", Role::Judge, CALLERS).await?);
    Ok(clients.into_iter().zip(judges).map(|(client, judge)| Worker { client, judge }).collect())
}

pub async fn tasks(plan: &Plan) -> Result<Section> {
    let bus = Bus::up()?;
    let mut contenders = vec![Contender::new("crewbus", bus.processes(), workers(&bus).await?)];
    let postgres = if plan.peers { Some(Postgres::start().await?) } else { None };
    for (postgres, connections) in postgres.iter().flat_map(|postgres| [(postgres, 16), (postgres, CALLERS)]) {
        contenders.push(postgres.tasks(format!("PostgreSQL, {connections} connections"), CALLERS, connections).await?);
    }
    Ok(section("Tasks, 64 workers", &race(plan, contenders).await?, "PostgreSQL"))
}

pub async fn messages(plan: &Plan) -> Result<Section> {
    let bus = Bus::up()?;
    let (senders, readers) =
        (bus.agents("sender", Role::Agent, CALLERS).await?, bus.agents("reader", Role::Agent, CALLERS).await?);
    let pairs = senders.into_iter().zip(readers).map(|(sender, reader)| Correspondents::new(sender, reader));
    let mut contenders = vec![Contender::new("crewbus", bus.processes(), try_join_all(pairs).await?)];
    let nats = if plan.peers { Some(Nats::start().await?) } else { None };
    if let Some(nats) = &nats {
        contenders.push(nats.queue("work queue, one consumer".into(), CALLERS, 1).await?);
        contenders.push(nats.queue("work queue, a consumer each".into(), CALLERS, CALLERS).await?);
    }
    Ok(section("Messages, 64 senders", &race(plan, contenders).await?, "a JetStream work queue"))
}
