//! Lease acquire and release.

use anyhow::Result;
use crewbus_protocol::Role;

use crate::{
    load::{Contender, Figures, Plan, race},
    report::{Section, Verdict},
    systems::{
        bus::Bus,
        etcd::{self, Etcd},
        file,
        nats::Nats,
        valkey::Valkey,
        work::Leaser,
    },
};

const CALLERS: usize = 256;
/// Callers share a few connections, as in etcd's own benchmark, or have one each, as separate programs do.
const CONNECTIONS: [usize; 2] = [4, CALLERS];

async fn crewbus(bus: &Bus, name: String, callers: usize, connections: usize) -> Result<Contender> {
    let [clients] = bus.callers([Role::Agent], callers, connections).await?;
    let leasers =
        clients.into_iter().enumerate().map(|(n, client)| Leaser::new(client, &file(connections * callers + n)));
    Ok(Contender::new(name, bus.processes(), leasers.collect()))
}

fn name(system: &str, connections: usize) -> String {
    if connections == 1 { system.to_owned() } else { format!("{system}, {connections} connections") }
}

/// The peers that are asked for, running.
#[derive(Default)]
struct Peers {
    etcds: Vec<Etcd>,
    others: Option<(Nats, Valkey)>,
}

impl Peers {
    async fn start(plan: &Plan, nodes: usize) -> Result<Self> {
        if !plan.peers {
            return Ok(Self::default());
        }
        let others = if nodes == 1 { Some((Nats::start().await?, Valkey::start()?)) } else { None };
        Ok(Self { etcds: Etcd::both(nodes).await?, others })
    }

    async fn race(&self, plan: &Plan, bus: &Bus, callers: usize, arrangements: &[usize]) -> Result<Vec<Figures>> {
        let mut all = Vec::new();
        for connections in arrangements.iter().copied() {
            let name = |system| name(system, connections);
            all.push(crewbus(bus, name("crewbus"), callers, connections).await?);
            for etcd in &self.etcds {
                all.push(etcd.leases(name(etcd.name), callers, connections).await?);
            }
            if let Some((nats, valkey)) = &self.others {
                all.push(nats.leases(name("NATS KV"), callers, connections).await?);
                all.push(valkey.leases(name("Valkey"), callers, connections).await?);
                all.push(nats.bare(name("bare request-reply"), callers, connections).await?);
            }
        }
        race(plan, all).await
    }
}

/// Holds crewbus against each peer with as many connections.
fn against(figures: &[Figures], peers: &[&str], wanted: f64) -> Vec<Verdict> {
    let rate = |name: String| figures.iter().find(|one| one.name == name).map(Figures::rate);
    let verdict = |(peer, connections)| {
        let ratio = rate(name("crewbus", connections))? / rate(name(peer, connections))?;
        Some(Verdict::at_least(wanted, ratio, &name(peer, connections)))
    };
    peers.iter().flat_map(|peer| CONNECTIONS.map(|connections| (*peer, connections))).filter_map(verdict).collect()
}

pub async fn many(plan: &Plan) -> Result<Section> {
    let figures = Peers::start(plan, 1).await?.race(plan, &Bus::up()?, CALLERS, &CONNECTIONS).await?;
    let verdicts = against(&figures, &etcd::NAMES, 3.0).into_iter().chain(against(&figures, &["NATS KV"], 6.0));
    Ok(Section::of_rates("Leases, 256 callers", &figures, verdicts.collect()))
}

pub async fn one(plan: &Plan) -> Result<Section> {
    let figures = Peers::start(plan, 1).await?.race(plan, &Bus::up()?, 1, &[1]).await?;
    let verdict = |etcd: &Figures| {
        Verdict::at_most(1.0, figures[0].median_ms() / etcd.median_ms(), &format!("the median of {}", etcd.name))
    };
    let verdicts = figures.iter().filter(|one| etcd::NAMES.contains(&one.name.as_str())).map(verdict).collect();
    Ok(Section::of_rates("Leases, one caller", &figures, verdicts))
}

/// Each node has a broker and a process with every service, so two standbys apply every record, as etcd's followers do.
pub async fn cluster(plan: &Plan) -> Result<Section> {
    let mut bus = Bus::brokers(3)?;
    super::spread::serve(&mut bus, 3).await?;
    let figures = Peers::start(plan, 3).await?.race(plan, &bus, CALLERS, &CONNECTIONS).await?;
    Ok(Section::of_rates("Leases, 256 callers, three nodes", &figures, against(&figures, &etcd::NAMES, 2.0)))
}
