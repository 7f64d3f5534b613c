//! One caller's acquire and claim, among a thousand leases or tasks and among a hundred times as many.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Priority, Role, TaskId,
    delegation::{Add, Cancel, Claim},
};

use crate::{
    load::{Contender, Plan, Work, race},
    report::{Section, Verdict, number},
    systems::{
        bus::{Bus, many},
        work::{Acquirer, Leaser, acquire, resource, task},
    },
};

const SIZES: [usize; 2] = [1_000, 100_000];

/// Half are paths. The globs include the hard kinds: many in one directory, and many that begin with `**`.
fn held(n: usize) -> String {
    match n % 10 {
        0..5 => format!("file:bench/src/module{}/file{n}.rs", n % 97),
        5..7 => format!("file:bench/lib/part{n}/*.rs"),
        7..9 => format!("file:bench/src/generated/*_{n}.rs"),
        _ => format!("file:bench/**/data{n}.json"),
    }
}

/// Before each claim it cancels the last one's task and adds another, so their number stays the same.
struct Claimer {
    client: Client,
    chief: Client,
    claim: Claim,
    claimed: Option<TaskId>,
}

impl Work for Claimer {
    async fn prepare(&mut self) -> Result<()> {
        if let Some(id) = self.claimed.take() {
            self.chief.call(&Cancel { id, reason: None, dependents: false }).await?;
        }
        self.chief.call(&Add { repository: self.claim.repository.clone(), ..task() }).await?;
        Ok(())
    }

    async fn once(&mut self) -> Result<()> {
        self.claimed = Some(self.client.call(&self.claim).await?.task.id);
        Ok(())
    }
}

/// `size` tasks in a repository of their own, and a caller who claims there.
async fn claimer(bus: &Bus, repository: &str, size: usize, add: impl Fn(usize) -> Add) -> Result<Claimer> {
    let (chief, client) = (bus.chief().await?, bus.agents(repository, Role::Agent, 1).await?.remove(0));
    let repository = Some(repository.parse().map_err(anyhow::Error::msg)?);
    many(size, async |n| Ok(chief.call(&Add { repository: repository.clone(), ..add(n) }).await.map(drop)?)).await?;
    let claim = Claim { repository, ..Claim::default() };
    // This one stays claimed, and so keeps whatever files it names.
    client.call(&claim).await?;
    Ok(Claimer { client, chief, claim, claimed: None })
}

async fn contenders(bus: &Bus, size: usize) -> Result<Vec<Contender>> {
    let agent = bus.agents("agent", Role::Agent, 1).await?.remove(0);
    many(size, async |n| Ok(agent.call(&acquire(&held(n))).await.map(drop)?)).await?;
    let name = |work| format!("{work} among {}", number(size as f64));
    let acquirer = |wanted| vec![Acquirer(Leaser::new(agent.clone(), wanted))];
    // A little short, so that the two kinds together stay within a workspace's limit.
    let ready = claimer(bus, "ready", size - 2, |_| task()).await?;
    let files = |n| ["file:busy/Cargo.lock".to_owned(), format!("file:busy/src/{n}.rs")].map(|file| resource(&file));
    let stuck =
        claimer(bus, "busy", size, |n| Add { files: files(n).into(), priority: Some(Priority::High), ..task() });
    Ok(vec![
        Contender::new(name("acquire a path"), bus.processes(), acquirer("file:bench/src/generated/new.rs")),
        Contender::new(name("acquire `**/*.md`"), bus.processes(), acquirer("file:bench/**/*.md")),
        Contender::new(name("claim"), bus.processes(), vec![ready]),
        Contender::new(name("claim past tasks that wait for a file,"), bus.processes(), vec![stuck.await?]),
    ])
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let buses = [Bus::up()?, Bus::up()?];
    let (few, many) = (contenders(&buses[0], SIZES[0]).await?, contenders(&buses[1], SIZES[1]).await?);
    let figures = race(plan, few.into_iter().zip(many).flat_map(<[_; 2]>::from).collect()).await?;
    let ratios: Vec<_> = figures.chunks(2).map(|pair| pair[1].median_ms() / pair[0].median_ms()).collect();
    let verdict = |(work, ratios): (&str, &[f64])| {
        Verdict::at_most(2.0, ratios[0].max(ratios[1]), &format!("the slower {work} among 1,000"))
    };
    let verdicts = ["acquire", "claim"].into_iter().zip(ratios.chunks(2)).map(verdict).collect();
    Ok(Section::of_latencies("Among 100,000", &figures, verdicts))
}
