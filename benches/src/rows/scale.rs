//! The time of one caller's acquire and claim, among a thousand leases or tasks and among a hundred times as many.

use anyhow::Result;
use crewbus_bench::{
    measure::{Caller, Contender, Options, run_rounds},
    report::{Section, TargetResult, format_number},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Priority, TaskId,
    delegation::{Add, Cancel, Claim},
};

use crate::systems::{
    bus::Bus,
    callers::{AcquireCaller, acquire_request, add_task_request, parse_resource},
    run_concurrently,
};

const SMALL_SIZE: usize = 1_000;
const LARGE_SIZE: usize = 100_000;

pub async fn measure(options: &Options) -> Result<Section> {
    let small_bus = Bus::up()?;
    let large_bus = Bus::up()?;
    let small_contenders = fill_bus(&small_bus, SMALL_SIZE).await?;
    let large_contenders = fill_bus(&large_bus, LARGE_SIZE).await?;

    // Each kind of work is measured on the small bus and straight afterwards on the large one.
    let mut contenders = Vec::new();
    for (small, large) in small_contenders.into_iter().zip(large_contenders) {
        contenders.extend([small, large]);
    }
    let results = run_rounds(options, contenders).await?;

    let slowdowns: Vec<_> = results.chunks(2).map(|pair| pair[1].median_ms() / pair[0].median_ms()).collect();
    let (acquire_slowdowns, claim_slowdowns) = slowdowns.split_at(2);
    let targets = vec![slowdown_target("acquire", acquire_slowdowns), slowdown_target("claim", claim_slowdowns)];
    Ok(Section::of_latencies("Among 100,000", &results, targets))
}

fn slowdown_target(operation: &str, slowdowns: &[f64]) -> TargetResult {
    let worst = slowdowns.iter().copied().fold(0.0, f64::max);
    TargetResult::at_most(2.0, worst, &format!("the slower {operation} among 1,000"))
}

/// Fills the bus with `size` leases, and about as many ready tasks and tasks that wait for a file.
///
/// Returns two contenders that acquire, followed by two that claim.
async fn fill_bus(bus: &Bus, size: usize) -> Result<Vec<Contender>> {
    let agent = bus.connect_agent("agent").await?;
    run_concurrently(size, async |index| {
        agent.call(&acquire_request(&held_resource(index))).await?;
        Ok(())
    })
    .await?;
    let acquire_path = AcquireCaller::new(agent.clone(), "file:bench/src/generated/new.rs");
    let acquire_glob = AcquireCaller::new(agent, "file:bench/**/*.md");

    // There are two fewer of these, so that all the tasks together stay within a workspace's limit.
    let claim_ready = ClaimCaller::with_tasks(bus, "ready", size - 2, |_| add_task_request()).await?;
    let claim_past_waiting = ClaimCaller::with_tasks(bus, "busy", size, task_that_needs_the_lockfile).await?;

    let name = |work| format!("{work} among {}", format_number(size as f64));
    Ok(vec![
        Contender::new(name("acquire a path"), bus.processes(), vec![acquire_path]),
        Contender::new(name("acquire `**/*.md`"), bus.processes(), vec![acquire_glob]),
        Contender::new(name("claim"), bus.processes(), vec![claim_ready]),
        Contender::new(name("claim past tasks that wait for a file,"), bus.processes(), vec![claim_past_waiting]),
    ])
}

/// One of the resources that stay leased. Half are paths and half are globs.
///
/// The globs include the kinds that are hard to index: many in one directory, and many that begin with `**`.
fn held_resource(index: usize) -> String {
    match index % 10 {
        0..5 => format!("file:bench/src/module{}/file{index}.rs", index % 97),
        5..7 => format!("file:bench/lib/part{index}/*.rs"),
        7..9 => format!("file:bench/src/generated/*_{index}.rs"),
        _ => format!("file:bench/**/data{index}.json"),
    }
}

/// These tasks all need one file, so the first to be claimed makes the others wait. Their priority is high, so every
/// later claim has to get past them.
fn task_that_needs_the_lockfile(index: usize) -> Add {
    let files = vec![parse_resource("file:busy/Cargo.lock"), parse_resource(&format!("file:busy/src/{index}.rs"))];
    Add { files, priority: Some(Priority::High), ..add_task_request() }
}

/// One operation is a claim.
struct ClaimCaller {
    agent: Client,
    chief: Client,
    claim: Claim,
    last_claimed: Option<TaskId>,
}

impl ClaimCaller {
    /// Adds `count` tasks to a repository of their own, and returns a caller that claims there.
    async fn with_tasks(bus: &Bus, repository: &str, count: usize, make_task: impl Fn(usize) -> Add) -> Result<Self> {
        let chief = bus.connect_chief().await?;
        let agent = bus.connect_agent(repository).await?;
        let repository = Some(repository.parse().map_err(anyhow::Error::msg)?);
        run_concurrently(count, async |index| {
            chief.call(&Add { repository: repository.clone(), ..make_task(index) }).await?;
            Ok(())
        })
        .await?;

        let claim = Claim { repository, ..Claim::default() };
        // This first task stays claimed, and so keeps whatever files it names.
        agent.call(&claim).await?;
        Ok(Self { agent, chief, claim, last_claimed: None })
    }
}

impl Caller for ClaimCaller {
    /// Cancels the task that was claimed last and adds another, so that the number of tasks stays the same.
    async fn prepare(&mut self) -> Result<()> {
        if let Some(id) = self.last_claimed.take() {
            self.chief.call(&Cancel { id, reason: None, dependents: false, fence: None }).await?;
        }
        self.chief.call(&Add { repository: self.claim.repository.clone(), ..add_task_request() }).await?;
        Ok(())
    }

    async fn run_once(&mut self) -> Result<()> {
        let task = self.agent.call(&self.claim).await?.task;
        self.last_claimed = Some(task.id);
        Ok(())
    }
}
