//! The rows of the benchmark, each with its target.

mod asp;
mod check;
mod cost;
mod footprint;
mod heartbeats;
mod hook;
mod leases;
mod queues;
mod scale;
mod slots;
mod spread;
mod verdicts;
mod wake;

use anyhow::Result;

use crate::{load::Plan, report::Section};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Row {
    /// Acquire and release, 256 callers
    Leases,
    /// The same, one caller
    One,
    /// The same, three nodes
    Cluster,
    /// Add, claim, submit and verify, 64 workers
    Tasks,
    /// Send to acknowledged, 64 senders
    Messages,
    /// 10,000 agents, for 100 times --seconds
    Heartbeats,
    /// A waiter's wake-up after a release
    Wake,
    /// `crewbus lease check` as a whole process
    Check,
    /// `crewbus hook` as a whole process
    Hook,
    /// ASP events over HTTP and NATS, 64 agents
    Ingest,
    /// An ASP event to 1 and to 100 observers
    Observers,
    /// Acquire and claim among 1,000 and 100,000
    Scale,
    /// A month's cost over 100,000 and 1,000,000 usage records
    Cost,
    /// Start with 10,000 and 1,000,000 events behind it
    Start,
    /// An idle `up`, for 20 times --seconds
    Idle,
    /// Leaders of many workspaces as processes are added
    Spread,
    /// Five workers and a judge whose check waits for --seconds
    Verdicts,
    /// A one-file task in a repository of 50,000 files, beside --earlier
    Slots,
}

impl Row {
    pub async fn measure(self, plan: &Plan) -> Result<Section> {
        match self {
            Self::Leases => leases::many(plan).await,
            Self::One => leases::one(plan).await,
            Self::Cluster => leases::cluster(plan).await,
            Self::Tasks => queues::tasks(plan).await,
            Self::Messages => queues::messages(plan).await,
            Self::Heartbeats => heartbeats::measure(plan).await,
            Self::Wake => wake::measure(plan).await,
            Self::Check => check::measure(plan).await,
            Self::Hook => hook::measure(plan).await,
            Self::Ingest => asp::ingest(plan).await,
            Self::Observers => asp::observers(plan).await,
            Self::Scale => scale::measure(plan).await,
            Self::Cost => cost::measure(plan).await,
            Self::Start => footprint::start(plan).await,
            Self::Idle => footprint::idle(plan).await,
            Self::Spread => spread::measure().await,
            Self::Verdicts => verdicts::measure(plan),
            Self::Slots => slots::measure(plan).await,
        }
    }
}
