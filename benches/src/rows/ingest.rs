//! How many ASP events a second the bus takes in, over HTTP and over NATS.

use anyhow::Result;
use crewbus_bench::{
    measure::{Contender, Options, run_rounds},
    report::Section,
};
use crewbus_protocol::Role;

use crate::systems::{
    asp::{Heartbeats, Reporter, Transport},
    bus::Bus,
};

const AGENTS: usize = 64;

struct Case {
    name: &'static str,
    transport: Transport,
    heartbeats: Heartbeats,
}

const CASES: [Case; 4] = [
    Case { name: "HTTP, heartbeats", transport: Transport::Http, heartbeats: Heartbeats::Unchanging },
    Case { name: "HTTP, stored changes", transport: Transport::Http, heartbeats: Heartbeats::Changing },
    Case { name: "NATS, heartbeats", transport: Transport::Nats, heartbeats: Heartbeats::Unchanging },
    Case { name: "NATS, stored changes", transport: Transport::Nats, heartbeats: Heartbeats::Changing },
];

pub async fn measure(options: &Options) -> Result<Section> {
    let bus = Bus::up()?;
    let mut contenders = Vec::new();
    for (index, case) in CASES.iter().enumerate() {
        let mut reporters = Vec::new();
        for token in bus.issue_tokens(&format!("agent{index}"), Role::Agent, AGENTS).await? {
            reporters.push(Reporter::register(&bus, token, case.transport, case.heartbeats).await?);
        }
        contenders.push(Contender::new(case.name, bus.processes(), reporters));
    }

    let results = run_rounds(options, contenders).await?;
    Ok(Section::of_rates("ASP ingest, 64 agents", &results, Vec::new()))
}
