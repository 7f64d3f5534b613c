//! A fleet that heartbeats: each agent has its own token and connection, and would be `unreachable` after 2.5 s.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Role,
    asp::{AspEvent, EventType},
    ledger::{Health, Read},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{interval, sleep},
};

use crate::{
    load::{Plan, latencies, quantile_ms},
    report::{Section, Verdict, by_program, number, table},
    systems::bus::Bus,
};

const AGENTS: usize = 10_000;
const INTERVAL: Duration = Duration::from_secs(1);
/// The agents register over this long, which also spreads their heartbeats over each second.
const ARRIVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Arriving,
    Measuring,
    Over,
}

async fn report(agent: &Client, kind: EventType, seq: u64, fields: Value) -> Result<()> {
    let (id, now) = (uuid::Uuid::new_v4().to_string(), chrono::Utc::now());
    agent.call(&AspEvent::new(kind, agent.me().as_str(), id, seq, now, fields)).await?;
    Ok(())
}

/// Gives the microseconds that each measured heartbeat took.
async fn live(agent: Client, phase: watch::Receiver<Phase>) -> Result<Vec<u64>> {
    report(&agent, EventType::Register, 0, json!({ "heartbeatIntervalSec": INTERVAL.as_secs() })).await?;
    let (mut beats, mut times) = (interval(INTERVAL), Vec::new());
    for seq in 1.. {
        beats.tick().await;
        let (phase, began) = (*phase.borrow(), Instant::now());
        if phase == Phase::Over {
            break;
        }
        report(&agent, EventType::Heartbeat, seq, json!({ "progressSeq": seq, "metrics": { "activeTasks": 1 } }))
            .await?;
        times.extend((phase == Phase::Measuring).then(|| began.elapsed().as_micros() as u64));
    }
    Ok(times)
}

/// How often the ledger says that an agent registered, and that one was unreachable.
async fn recorded(chief: &Client) -> Result<(usize, usize)> {
    let (mut read, mut counts) = (Read { kind: Some("status".to_owned()), ..Read::default() }, (0, 0));
    loop {
        let page = chief.call(&read).await?;
        let count = |field, value| page.events.iter().filter(|logged| logged.fields["event"][field] == value).count();
        counts = (counts.0 + count("type", "register"), counts.1 + count("to", "unreachable"));
        if !page.more {
            return Ok(counts);
        }
        read.cursor = Some(page.cursor);
    }
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let (bus, length) = (Bus::up()?, 100 * plan.turn);
    let (chief, (phase, watching), mut fleet) = (bus.chief().await?, watch::channel(Phase::Arriving), JoinSet::new());
    for (n, agent) in (0..).zip(bus.agents("agent", Role::Agent, AGENTS).await?) {
        let (delay, life) = (ARRIVAL * n / AGENTS as u32, live(agent, watching.clone()));
        fleet.spawn(async move {
            sleep(delay).await;
            life.await
        });
    }
    // By then their arrival, and any snapshot of it, is stored.
    sleep(2 * ARRIVAL).await;
    let (processes, before) = (bus.processes(), chief.call(&Health {}).await?.bytes);
    let cpu = processes.cpu_with_ours()?;
    phase.send_replace(Phase::Measuring);
    sleep(length).await;
    phase.send_replace(Phase::Arriving);
    let used = processes.cpu_with_ours()?.into_iter().map(|(program, after)| {
        let share = 100.0 * (after - cpu[&program]).div_duration_f64(length);
        (program, share)
    });
    let (used, megabytes) = (by_program(used.collect()), by_program(processes.megabytes()?));
    let growth = chief.call(&Health {}).await?.bytes as i64 - before as i64;
    let (registered, unreachable) = recorded(&chief).await?;
    ensure!(registered == AGENTS, "only {registered} agents registered");
    phase.send_replace(Phase::Over);
    let mut all = latencies();
    for times in fleet.join_all().await {
        times?.into_iter().try_for_each(|time| all.record(time))?;
    }
    let [median, p99, worst] = [0.5, 0.99, 1.0].map(|quantile| number(quantile_ms(&all, quantile)));
    let row = [number(all.len() as f64), median, p99, worst, used, megabytes];
    let none =
        |target: &str, found: i64| Verdict { target: target.to_owned(), result: found.to_string(), is_met: found <= 0 };
    let verdicts =
        vec![none("no false `unreachable`", unreachable as i64), none("no byte added to the ledger", growth)];
    let head = ["Heartbeats", "Median ms", "p99 ms", "Worst ms", "% of a core", "MB"];
    Ok(Section::new("Heartbeats of 10,000 agents", table(head, [row]), verdicts))
}
