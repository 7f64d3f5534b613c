//! Ten thousand agents that each send a heartbeat every second.
//!
//! Each has its own token and connection, and would be marked `unreachable` after 2.5 s without a heartbeat.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crewbus_bench::{
    measure::Options,
    process::cpu_percentages,
    report::{Section, TargetResult, format_by_program, format_number, format_table},
    statistics::Latencies,
};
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

use crate::systems::bus::Bus;

const AGENTS: usize = 10_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The agents register one by one over this time, which also spreads their heartbeats over each second.
const RAMP_UP_TIME: Duration = Duration::from_secs(10);

/// What the agents are to do.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Send heartbeats without timing them.
    Untimed,
    Timed,
    Finished,
}

/// How many of the status events in the ledger say that an agent registered, and that one became unreachable.
#[derive(Default)]
struct StatusCounts {
    registered: usize,
    unreachable: usize,
}

pub async fn measure(options: &Options) -> Result<Section> {
    let bus = Bus::up()?;
    let duration = 100 * options.turn_duration;
    let chief = bus.connect_chief().await?;
    let (phase, phase_receiver) = watch::channel(Phase::Untimed);
    let mut agent_tasks = JoinSet::new();
    for (index, agent) in (0..).zip(bus.connect_agents("agent", Role::Agent, AGENTS).await?) {
        let delay = RAMP_UP_TIME * index / AGENTS as u32;
        agent_tasks.spawn(run_agent(agent, delay, phase_receiver.clone()));
    }
    // After this long the registrations, and any snapshot of them, have been stored.
    sleep(2 * RAMP_UP_TIME).await;

    let processes = bus.processes();
    let bytes_before = ledger_bytes(&chief).await?;
    let cpu_before = processes.cpu_time_with_callers()?;
    phase.send_replace(Phase::Timed);
    sleep(duration).await;
    // The heartbeats go on until the ledger has been read, or the agents would really become unreachable.
    phase.send_replace(Phase::Untimed);

    let cpu_percent = cpu_percentages(&cpu_before, processes.cpu_time_with_callers()?, duration);
    let memory_mb = processes.memory_mb()?;
    let bytes_added = ledger_bytes(&chief).await? - bytes_before;
    let counts = count_status_events(&chief).await?;
    ensure!(counts.registered == AGENTS, "only {} agents registered", counts.registered);
    phase.send_replace(Phase::Finished);

    let mut latencies = Latencies::default();
    for latencies_us in agent_tasks.join_all().await {
        for micros in latencies_us? {
            latencies.record(micros)?;
        }
    }

    let header = ["Heartbeats", "Median ms", "p99 ms", "Worst ms", "% of a core", "MB"];
    let row = [
        format_number(latencies.count() as f64),
        format_number(latencies.median_ms()),
        format_number(latencies.p99_ms()),
        format_number(latencies.max_ms()),
        format_by_program(&cpu_percent),
        format_by_program(&memory_mb),
    ];
    let targets = vec![
        zero_target("no false `unreachable`", counts.unreachable as i64),
        zero_target("no byte added to the ledger", bytes_added),
    ];
    Ok(Section::new("Heartbeats of 10,000 agents", format_table(header, [row]), targets))
}

/// Registers after `delay`, and then sends heartbeats. Returns the microseconds that each timed one took.
async fn run_agent(agent: Client, delay: Duration, phase: watch::Receiver<Phase>) -> Result<Vec<u64>> {
    sleep(delay).await;
    send_event(&agent, EventType::Register, 0, json!({ "heartbeatIntervalSec": HEARTBEAT_INTERVAL.as_secs() })).await?;

    let mut timer = interval(HEARTBEAT_INTERVAL);
    let mut latencies_us = Vec::new();
    for seq in 1.. {
        timer.tick().await;
        let current_phase = *phase.borrow();
        if current_phase == Phase::Finished {
            break;
        }

        let started = Instant::now();
        let fields = json!({ "progressSeq": seq, "metrics": { "activeTasks": 1 } });
        send_event(&agent, EventType::Heartbeat, seq, fields).await?;
        if current_phase == Phase::Timed {
            latencies_us.push(started.elapsed().as_micros() as u64);
        }
    }
    Ok(latencies_us)
}

async fn send_event(agent: &Client, event_type: EventType, seq: u64, fields: Value) -> Result<()> {
    let event_id = uuid::Uuid::new_v4().to_string();
    agent.call(&AspEvent::new(event_type, agent.me().as_str(), event_id, seq, chrono::Utc::now(), fields)).await?;
    Ok(())
}

async fn ledger_bytes(chief: &Client) -> Result<i64> {
    Ok(chief.call(&Health {}).await?.bytes as i64)
}

async fn count_status_events(chief: &Client) -> Result<StatusCounts> {
    let mut request = Read { kind: Some("status".to_owned()), ..Read::default() };
    let mut counts = StatusCounts::default();
    loop {
        let page = chief.call(&request).await?;
        for logged in &page.events {
            let event = &logged.fields["event"];
            if event["type"] == "register" {
                counts.registered += 1;
            }
            if event["to"] == "unreachable" {
                counts.unreachable += 1;
            }
        }
        if !page.more {
            return Ok(counts);
        }
        request.cursor = Some(page.cursor);
    }
}

/// A target that is met if `count` is not above zero.
fn zero_target(target: &str, count: i64) -> TargetResult {
    TargetResult { target: target.to_owned(), result: count.to_string(), is_met: count <= 0 }
}
