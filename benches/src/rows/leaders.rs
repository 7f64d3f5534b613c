//! Where the leaders of many workspaces go as processes are added.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use crewbus_nats::discovery::Instance;
use crewbus_protocol::ServiceName;
use serde::Deserialize;

use crate::{
    report::{Section, Verdict, number, table},
    server::{Server, output, until},
    systems::bus::Bus,
};

const WORKSPACES: usize = 40;
const PROCESSES: usize = 5;
/// Longer than a leader waits for the processes to stay the same before it moves.
const STILL: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Listing {
    instances: Vec<Instance>,
}

/// How many services each process leads, once every service has a leader and none has moved for a while.
async fn settled(bus: &Bus, workspaces: usize) -> Result<Vec<usize>> {
    let (mut last, mut since) = (Vec::new(), Instant::now());
    until("the leaders to settle", async || {
        let (listing, mut leaders) = (output(bus.operator().arg("services"))?, BTreeMap::<_, usize>::new());
        for instance in serde_json::from_str::<Listing>(&listing)?.instances {
            *leaders.entry(instance.id).or_default() +=
                instance.endpoints.iter().filter(|one| one.data.leading).count();
        }
        let counts = Vec::from_iter(leaders.into_values());
        if counts != last || counts.iter().sum::<usize>() != workspaces * ServiceName::stateful().count() {
            (last, since) = (counts, Instant::now());
        }
        ensure!(since.elapsed() > STILL, "they are at {last:?}");
        Ok(last.clone())
    })
    .await
}

/// Starts the services on brokers that may themselves still be starting.
pub async fn serve(bus: &mut Bus, processes: usize) -> Result<()> {
    until("the brokers", async || output(bus.operator().args(["workspace", "list"]))).await?;
    (0..processes).try_for_each(|_| bus.serve())?;
    settled(bus, 1).await.map(drop)
}

pub async fn measure() -> Result<Section> {
    let (mut bus, mut rows, mut worst) = (Bus::brokers(1)?, Vec::new(), 0.0);
    serve(&mut bus, 1).await?;
    let add = |n| Server::quiet(bus.operator().args(["workspace", "add", &format!("team-{n}")]));
    for mut adding in (1..WORKSPACES).map(add).collect::<Result<Vec<_>>>()? {
        ensure!(adding.child.wait()?.success(), "a workspace was not added");
    }
    for processes in 1..=PROCESSES {
        if processes > 1 {
            bus.serve()?;
        }
        let counts = settled(&bus, WORKSPACES).await?;
        let (most, all) = (counts.iter().max().context("no process answers")?, counts.iter().sum::<usize>());
        let ratio = (most * processes) as f64 / all as f64;
        worst = ratio.max(worst);
        let counts: Vec<_> = counts.iter().map(usize::to_string).collect();
        rows.push([processes.to_string(), counts.join(", "), number(ratio)]);
    }
    let table = table(["Processes", "Leaders in each", "Busiest over the mean"], rows);
    Ok(Section::new("Leaders of 40 workspaces", table, vec![Verdict::at_most(1.1, worst, "the mean in any process")]))
}
