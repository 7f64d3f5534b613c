//! Runs crewbus with brokers and services in separate processes, and waits for the services to elect their leaders.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use crewbus_bench::process::{run_to_end, wait_for};
use crewbus_nats::discovery::Instance;
use crewbus_protocol::ServiceName;
use serde::Deserialize;

use super::bus::Bus;

/// How long no leader may move before they count as settled. It is longer than a leader waits, after the set of
/// processes has changed, before it moves.
const SETTLE_TIME: Duration = Duration::from_secs(5);

/// What `crewbus services` prints.
#[derive(Deserialize)]
struct ServiceListing {
    instances: Vec<Instance>,
}

/// Starts this many brokers, and as many processes that each run every service.
pub async fn start(nodes: usize) -> Result<Bus> {
    let mut bus = Bus::start_brokers(nodes)?;
    wait_for("the brokers", async || run_to_end(bus.operator_command().args(["workspace", "list"]))).await?;
    for _ in 0..nodes {
        bus.add_service_process()?;
    }
    wait_for_leaders(&bus, 1).await?;
    Ok(bus)
}

/// Waits until every service has a leader and none has moved for a while. Returns how many each process leads.
pub async fn wait_for_leaders(bus: &Bus, workspaces: usize) -> Result<Vec<usize>> {
    let expected_total = workspaces * ServiceName::stateful().count();
    let mut last_counts = Vec::new();
    let mut settled_since = Instant::now();
    wait_for("the leaders to settle", async || {
        let counts = leaders_per_process(bus)?;
        if counts != last_counts || counts.iter().sum::<usize>() != expected_total {
            last_counts = counts;
            settled_since = Instant::now();
        }
        ensure!(settled_since.elapsed() > SETTLE_TIME, "the numbers of leaders in the processes are {last_counts:?}");
        Ok(last_counts.clone())
    })
    .await
}

fn leaders_per_process(bus: &Bus) -> Result<Vec<usize>> {
    let listing: ServiceListing = serde_json::from_str(&run_to_end(bus.operator_command().arg("services"))?)?;
    let mut counts = BTreeMap::<_, usize>::new();
    for instance in listing.instances {
        let leaders = instance.workspaces.iter().filter(|endpoint| endpoint.metrics.leading).count();
        *counts.entry(instance.process_id).or_default() += leaders;
    }
    Ok(counts.into_values().collect())
}
