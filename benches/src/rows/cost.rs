//! The time of a query for a month's cost by agent, over some usage records and over ten times as many.

use anyhow::{Result, ensure};
use chrono::{Days, NaiveDate, Utc};
use crewbus_bench::{
    measure::{Caller, Contender, Options, run_rounds},
    report::{Section, TargetResult},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Role,
    usage::{Cost, Dimension, MAX_SAMPLES, RecordUsage, Sample, TokenCounts, TokenUsage},
};

use crate::systems::bus::Bus;

const AGENTS: usize = 10;
const DAYS: usize = 30;
const RECORDS_PER_TASK: usize = 50;
const RECORDS_PER_REQUEST: usize = MAX_SAMPLES / 4;

/// One operation is a query for the month's cost.
struct CostCaller {
    chief: Client,
    record_count: usize,
}

impl Caller for CostCaller {
    async fn run_once(&mut self) -> Result<()> {
        let query = Cost {
            from: Some(Utc::now().date_naive() - Days::new(DAYS as u64)),
            by: vec![Dimension::Agent],
            ..Cost::default()
        };
        // Each record has one output token.
        let counted = self.chief.call(&query).await?.total.tokens.tokens_out;
        ensure!(counted == self.record_count as u64, "the query counted {counted} of {} records", self.record_count);
        Ok(())
    }
}

/// One of `record_count` records that are spread evenly over the days up to `today`.
fn usage_record(index: usize, record_count: usize, today: NaiveDate) -> Sample {
    let days_ago = DAYS - 1 - index * DAYS / record_count;
    Sample {
        usage: TokenUsage { tokens: TokenCounts::in_and_out(1_000, 1), cost_usd: Some(0.003) },
        kind: ["triage", "review"][index % 2].parse().ok(),
        model: ["small", "medium", "large"][index % 3].parse().ok(),
        task_id: format!("t-{}", index / RECORDS_PER_TASK).parse().ok(),
        day: Some(today - Days::new(days_ago as u64)),
        ..Sample::default()
    }
}

/// Fills the bus with this many usage records, and returns a contender that queries them.
async fn contender_with_records(bus: &Bus, record_count: usize) -> Result<Contender> {
    let chief = bus.connect_chief().await?;
    let today = Utc::now().date_naive();
    let agents = bus.issue_tokens("agent", Role::Agent, AGENTS).await?;

    for (first, agent) in (0..record_count).step_by(RECORDS_PER_REQUEST).zip(agents.iter().cycle()) {
        let indexes = first..first + RECORDS_PER_REQUEST;
        let samples = indexes.map(|index| usage_record(index, record_count, today)).collect();
        let as_agent = chief.clone().acting_as(Some(agent.name.clone()));
        as_agent.call(&RecordUsage { samples, from_wrapper: false }).await?;
    }
    Ok(Contender::new(format!("{record_count} records"), bus.processes(), vec![CostCaller { chief, record_count }]))
}

pub async fn measure(options: &Options) -> Result<Section> {
    let small_bus = Bus::up()?;
    let large_bus = Bus::up()?;
    let small = contender_with_records(&small_bus, 100_000).await?;
    let large = contender_with_records(&large_bus, 1_000_000).await?;

    let results = run_rounds(options, vec![small, large]).await?;
    let slowdown = results[1].median_ms() / results[0].median_ms();
    let target = TargetResult::at_most(2.0, slowdown, "the time over a tenth as many");
    Ok(Section::of_latencies("A month's cost", &results, vec![target]))
}
