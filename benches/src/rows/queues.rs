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

pub const CALLERS: usize = 64;

/// Holds crewbus's fastest arrangement against the peer's.
fn section(title: &'static str, figures: &[Figures], peer: &str) -> Section {
    let [ours, theirs] = [true, false].map(|is_ours| {
        figures.iter().filter(|one| one.name.starts_with("crewbus") == is_ours).map(Figures::rate).reduce(f64::max)
    });
    let verdict = ours.zip(theirs).map(|(ours, theirs)| Verdict::at_least(2.0, ours / theirs, peer));
    Section::of_rates(title, figures, Vec::from_iter(verdict))
}

pub async fn workers(bus: &Bus, connections: usize) -> Result<Vec<Worker>> {
    let [clients, judges] = bus.callers([Role::Agent, Role::Judge], CALLERS, connections).await?;
    Ok(clients.into_iter().zip(judges).map(|(client, judge)| Worker { client, judge }).collect())
}

pub async fn tasks(plan: &Plan) -> Result<Section> {
    let (bus, mut contenders) = (Bus::up()?, Vec::new());
    let postgres = if plan.peers { Some(Postgres::start().await?) } else { None };
    for connections in [4, 16, CALLERS] {
        let name = |system| format!("{system}, {connections} connections");
        contenders.push(Contender::new(name("crewbus"), bus.processes(), workers(&bus, connections).await?));
        if let Some(postgres) = &postgres {
            contenders.push(postgres.tasks(name("PostgreSQL"), CALLERS, connections).await?);
        }
    }
    Ok(section("Tasks, 64 workers", &race(plan, contenders).await?, "PostgreSQL, each at its best"))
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
