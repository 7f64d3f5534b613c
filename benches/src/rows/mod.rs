//! The rows of the benchmark. Each measures one kind of work, and most compare the result with a target.

mod check;
mod cost;
mod heartbeats;
mod hook;
mod idle;
mod ingest;
mod leaders;
mod leases;
mod node;
mod observers;
mod queues;
mod scale;
mod slots;
mod start;
mod verdicts;
mod wake;

use anyhow::Result;
use crewbus_bench::{measure::Options, report::Section};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Row {
    /// Acquiring and releasing leases, with 256 callers
    Leases,
    /// The same, with one caller
    One,
    /// The same, with 256 callers and three nodes
    Cluster,
    /// Adding, claiming, submitting and verifying tasks, with 64 workers
    Tasks,
    /// Messages from sending to acknowledgement, with 64 senders
    Messages,
    /// The heartbeats of 10,000 agents, for 100 times --seconds
    Heartbeats,
    /// How soon a waiting agent gets a lease that is released
    Wake,
    /// `crewbus lease check`, from its start to its exit
    Check,
    /// `crewbus hook`, from its start to its exit
    Hook,
    /// ASP events over HTTP and over NATS, from 64 agents
    Ingest,
    /// Delivering an ASP event to 1 and to 100 observers
    Observers,
    /// Acquiring and claiming among 1,000 and among 100,000 leases and tasks
    Scale,
    /// Querying a month's cost over 100,000 and over 1,000,000 usage records
    Cost,
    /// Starting `up` with 10,000 and with 1,000,000 events in its ledger
    Start,
    /// The memory and processor time of an idle `up`, over 20 times --seconds
    Idle,
    /// How evenly the leaders of 40 workspaces spread as processes are added
    Spread,
    /// Verdicts an hour, with five workers and a check that sleeps for --seconds
    Verdicts,
    /// A one-file task in a repository of 50,000 files, compared with --earlier
    Slots,
}

impl Row {
    pub async fn measure(self, options: &Options) -> Result<Section> {
        match self {
            Self::Leases => leases::measure_many_callers(options).await,
            Self::One => leases::measure_one_caller(options).await,
            Self::Cluster => leases::measure_cluster(options).await,
            Self::Tasks => queues::measure_tasks(options).await,
            Self::Messages => queues::measure_messages(options).await,
            Self::Heartbeats => heartbeats::measure(options).await,
            Self::Wake => wake::measure(options).await,
            Self::Check => check::measure(options).await,
            Self::Hook => hook::measure(options).await,
            Self::Ingest => ingest::measure(options).await,
            Self::Observers => observers::measure(options).await,
            Self::Scale => scale::measure(options).await,
            Self::Cost => cost::measure(options).await,
            Self::Start => start::measure(options).await,
            Self::Idle => idle::measure(options).await,
            Self::Spread => leaders::measure().await,
            Self::Verdicts => verdicts::measure(options),
            Self::Slots => slots::measure(options).await,
        }
    }
}
