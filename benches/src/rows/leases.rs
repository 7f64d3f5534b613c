//! Acquiring and releasing leases, beside locks in etcd, NATS's key-value store and Valkey.

use anyhow::Result;
use crewbus_bench::{
    measure::{Contender, Measurements, Options, run_rounds},
    report::{Section, TargetResult},
};
use crewbus_protocol::Role;

use crate::systems::{
    bus::{AgentGroups, Bus},
    callers::LeaseCaller,
    cluster,
    etcd::{self, Etcd},
    leased_file,
    nats::Nats,
    valkey::Valkey,
};

const CALLERS: usize = 256;
/// Callers either share a few connections, as in etcd's own benchmark, or have one each, as separate programs do.
const CONNECTION_COUNTS: [usize; 2] = [4, CALLERS];
const CLUSTER_NODES: usize = 3;

pub async fn measure_many_callers(options: &Options) -> Result<Section> {
    let peers = Peers::start(options, 1).await?;
    let bus = Bus::up()?;
    let results = run_rounds(options, contenders(&bus, &peers, CALLERS, &CONNECTION_COUNTS).await?).await?;

    let mut targets = rate_targets(&results, &etcd::NAMES, 3.0);
    targets.extend(rate_targets(&results, &["NATS KV"], 6.0));
    Ok(Section::of_rates("Leases, 256 callers", &results, targets))
}

pub async fn measure_one_caller(options: &Options) -> Result<Section> {
    let peers = Peers::start(options, 1).await?;
    let bus = Bus::up()?;
    let results = run_rounds(options, contenders(&bus, &peers, 1, &[1]).await?).await?;

    let crewbus = &results[0];
    let mut targets = Vec::new();
    for peer in &results {
        if etcd::NAMES.contains(&peer.name.as_str()) {
            let baseline = format!("the median of {}", peer.name);
            targets.push(TargetResult::at_most(1.0, crewbus.median_ms() / peer.median_ms(), &baseline));
        }
    }
    Ok(Section::of_rates("Leases, one caller", &results, targets))
}

/// Each node has a broker and a process with every service. So two standbys apply every record, as etcd's followers do.
pub async fn measure_cluster(options: &Options) -> Result<Section> {
    let bus = cluster::start(CLUSTER_NODES).await?;
    let peers = Peers::start(options, CLUSTER_NODES).await?;
    let results = run_rounds(options, contenders(&bus, &peers, CALLERS, &CONNECTION_COUNTS).await?).await?;

    let targets = rate_targets(&results, &etcd::NAMES, 2.0);
    Ok(Section::of_rates("Leases, 256 callers, three nodes", &results, targets))
}

/// The peers that are running. With `--alone` there are none, and only etcd runs as a cluster.
#[derive(Default)]
struct Peers {
    etcd_clusters: Vec<Etcd>,
    single_nodes: Option<SingleNodePeers>,
}

struct SingleNodePeers {
    nats: Nats,
    valkey: Valkey,
}

impl Peers {
    async fn start(options: &Options, nodes: usize) -> Result<Self> {
        let mut peers = Self::default();
        if !options.with_peers {
            return Ok(peers);
        }
        if nodes == 1 {
            let nats = Nats::start().await?;
            let valkey = Valkey::start()?;
            peers.single_nodes = Some(SingleNodePeers { nats, valkey });
        }
        peers.etcd_clusters = Etcd::start_default_and_tuned(nodes).await?;
        Ok(peers)
    }
}

/// For each number of connections, crewbus and then each of the peers.
async fn contenders(bus: &Bus, peers: &Peers, callers: usize, connection_counts: &[usize]) -> Result<Vec<Contender>> {
    let mut contenders = Vec::new();
    for &connections in connection_counts {
        let name = |system| contender_name(system, connections);
        contenders.push(crewbus_contender(bus, name("crewbus"), callers, connections).await?);
        for etcd in &peers.etcd_clusters {
            contenders.push(etcd.lease_contender(name(etcd.name), callers, connections).await?);
        }
        if let Some(SingleNodePeers { nats, valkey }) = &peers.single_nodes {
            contenders.push(nats.lease_contender(name("NATS KV"), callers, connections).await?);
            contenders.push(valkey.lease_contender(name("Valkey"), callers, connections).await?);
            contenders.push(nats.echo_contender(name("bare request-reply"), callers, connections).await?);
        }
    }
    Ok(contenders)
}

async fn crewbus_contender(bus: &Bus, name: String, callers: usize, connections: usize) -> Result<Contender> {
    let groups = AgentGroups::new(bus, callers, connections).await?;
    // A caller may still hold its lease when its turn ends, so each contender on the bus has files of its own.
    let first_file = connections * callers;
    let mut lease_callers = Vec::new();
    for (index, client) in groups.add(Role::Agent).await?.into_iter().enumerate() {
        lease_callers.push(LeaseCaller::new(client, &leased_file(first_file + index)));
    }
    Ok(Contender::new(name, bus.processes(), lease_callers))
}

fn contender_name(system: &str, connections: usize) -> String {
    if connections == 1 { system.to_owned() } else { format!("{system}, {connections} connections") }
}

/// Compares crewbus's rate with that of each of these peers that ran, on the same number of connections.
fn rate_targets(results: &[Measurements], peers: &[&str], minimum_ratio: f64) -> Vec<TargetResult> {
    let rate_of = |name: &str| results.iter().find(|measured| measured.name == name).map(Measurements::median_rate);
    let mut targets = Vec::new();
    for peer in peers {
        for connections in CONNECTION_COUNTS {
            let peer_name = contender_name(peer, connections);
            if let Some(crewbus_rate) = rate_of(&contender_name("crewbus", connections))
                && let Some(peer_rate) = rate_of(&peer_name)
            {
                targets.push(TargetResult::at_least(minimum_ratio, crewbus_rate / peer_rate, &peer_name));
            }
        }
    }
    targets
}
