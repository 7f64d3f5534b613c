//! A month's cost by agent, over few usage records and over ten times as many.

use anyhow::{Result, ensure};
use chrono::{Days, Utc};
use crewbus_nats::Client;
use crewbus_protocol::{
    Role,
    usage::{Cost, Dimension, Record, SAMPLES, Sample, Used},
};

use crate::{
    load::{Contender, Plan, Work, race},
    report::{Section, Verdict},
    systems::bus::Bus,
};

const AGENTS: usize = 10;
const DAYS: usize = 30;
const RECORDS_PER_TASK: usize = 50;

struct Asking(Client, usize);

impl Work for Asking {
    async fn once(&mut self) -> Result<()> {
        let month = Cost {
            from: Some(Utc::now().date_naive() - Days::new(DAYS as u64)),
            by: vec![Dimension::Agent],
            ..Cost::default()
        };
        ensure!(self.0.call(&month).await?.total.tokens_out == self.1 as u64, "every record counts once");
        Ok(())
    }
}

async fn filled(bus: &Bus, records: usize) -> Result<Contender> {
    let (chief, today) = (bus.chief().await?, Utc::now().date_naive());
    let agents = bus.tokens("agent", Role::Agent, AGENTS).await?;
    let sample = |n: usize| Sample {
        usage: Used { tokens_in: 1_000, tokens_out: 1, cost_usd: Some(0.003) },
        kind: ["triage", "review"][n % 2].parse().ok(),
        model: ["small", "medium", "large"][n % 3].parse().ok(),
        task_id: format!("t-{}", n / RECORDS_PER_TASK).parse().ok(),
        day: Some(today - Days::new((DAYS - 1 - n * DAYS / records) as u64)),
    };
    let batch = SAMPLES / 4;
    for (first, agent) in (0..records).step_by(batch).zip(agents.iter().cycle()) {
        let record = Record { samples: (first..first + batch).map(sample).collect(), from_wrapper: false };
        chief.clone().acting_as(Some(agent.name.clone())).call(&record).await?;
    }
    Ok(Contender::new(format!("{records} records"), bus.processes(), vec![Asking(chief, records)]))
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let (few, many) = (Bus::up()?, Bus::up()?);
    let figures = race(plan, vec![filled(&few, 100_000).await?, filled(&many, 1_000_000).await?]).await?;
    let verdict =
        Verdict::at_most(2.0, figures[1].median_ms() / figures[0].median_ms(), "the time over a tenth as many");
    Ok(Section::of_latencies("A month's cost", &figures, vec![verdict]))
}
