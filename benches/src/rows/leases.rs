//! Lease acquire and release.

use anyhow::Result;

use crate::{
    load::{Contender, Figures, Plan, race},
    report::{Section, Verdict},
    systems::{bus::Bus, etcd::Etcd, file, nats::Nats, valkey::Valkey, work::Leaser},
};

const CALLERS: usize = 256;
/// Callers share a few connections, as in etcd's own benchmark, or have one each, as separate programs do.
const CONNECTIONS: [usize; 2] = [4, CALLERS];

async fn crewbus(bus: &Bus, name: String, callers: usize, connections: usize) -> Result<Contender> {
    let clients = bus.callers(callers, connections).await?.into_iter().enumerate();
    let leasers = clients.map(|(n, client)| Leaser::new(client, &file(connections * callers + n)));
    Ok(Contender::new(name, bus.processes(), leasers.collect()))
}

fn name(system: &str, connections: usize) -> String {
    format!("{system}, {connections} connections")
}

/// Holds crewbus against a peer with as many connections.
fn against(figures: &[Figures], peer: &str, wanted: f64) -> Vec<Verdict> {
    let rate = |name: String| figures.iter().find(|one| one.name == name).map(Figures::rate);
    let verdict = |connections| {
        let ratio = rate(name("crewbus", connections))? / rate(name(peer, connections))?;
        Some(Verdict::at_least(wanted, ratio, &name(peer, connections)))
    };
    CONNECTIONS.into_iter().filter_map(verdict).collect()
}

pub async fn many(plan: &Plan) -> Result<Section> {
    let (bus, mut contenders) = (Bus::up()?, Vec::new());
    let peers = if plan.peers { Some((Etcd::start(1).await?, Nats::start().await?, Valkey::start()?)) } else { None };
    for connections in CONNECTIONS {
        contenders.push(crewbus(&bus, name("crewbus", connections), CALLERS, connections).await?);
        if let Some((etcd, nats, valkey)) = &peers {
            contenders.push(etcd.leases(name("etcd", connections), CALLERS, connections).await?);
            contenders.push(nats.leases(name("NATS KV", connections), CALLERS, connections).await?);
            contenders.push(valkey.leases(name("Valkey", connections), CALLERS, connections).await?);
            contenders.push(nats.bare(name("bare request-reply", connections), CALLERS, connections).await?);
        }
    }
    let figures = race(plan, contenders).await?;
    let verdicts =
        [("etcd", 3.0), ("NATS KV", 6.0)].into_iter().flat_map(|(peer, wanted)| against(&figures, peer, wanted));
    Ok(Section::of_rates("Leases, 256 callers", &figures, verdicts.collect()))
}

pub async fn one(plan: &Plan) -> Result<Section> {
    let bus = Bus::up()?;
    let peers = if plan.peers { Some((Etcd::start(1).await?, Nats::start().await?, Valkey::start()?)) } else { None };
    let mut contenders = vec![crewbus(&bus, "crewbus".into(), 1, 1).await?];
    if let Some((etcd, nats, valkey)) = &peers {
        contenders.push(etcd.leases("etcd".into(), 1, 1).await?);
        contenders.push(nats.leases("NATS KV".into(), 1, 1).await?);
        contenders.push(valkey.leases("Valkey".into(), 1, 1).await?);
        contenders.push(nats.bare("bare request-reply".into(), 1, 1).await?);
    }
    let figures = race(plan, contenders).await?;
    let verdict = |etcd: &Figures| Verdict::at_most(1.0, figures[0].median_ms() / etcd.median_ms(), "etcd's median");
    Ok(Section::of_rates("Leases, one caller", &figures, Vec::from_iter(figures.get(1).map(verdict))))
}

/// Each node has a broker and a process with every service, so two standbys apply every record, as etcd's followers do.
pub async fn cluster(plan: &Plan) -> Result<Section> {
    let (mut bus, mut contenders) = (Bus::brokers(3)?, Vec::new());
    super::spread::serve(&mut bus, 3).await?;
    let etcd = if plan.peers { Some(Etcd::start(3).await?) } else { None };
    for connections in CONNECTIONS {
        contenders.push(crewbus(&bus, name("crewbus", connections), CALLERS, connections).await?);
        if let Some(etcd) = &etcd {
            contenders.push(etcd.leases(name("etcd", connections), CALLERS, connections).await?);
        }
    }
    let figures = race(plan, contenders).await?;
    Ok(Section::of_rates("Leases, 256 callers, three nodes", &figures, against(&figures, "etcd", 2.0)))
}
