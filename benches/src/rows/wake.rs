//! How long a waiter takes to hear that it has the lease, counted from when the holder sends its release.

use std::time::Duration;

use anyhow::{Context, Result};
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Refusal, Role,
    lease::{LeaseReply, List, Release},
};
use tokio::task::JoinHandle;

use crate::{
    load::{Contender, Plan, Work, race},
    report::{Section, Verdict},
    systems::{
        bus::Bus,
        file,
        work::{Acquirer, Leaser, acquire, resource},
    },
};

/// Two agents that hand one lease back and forth.
struct Relay {
    holder: Client,
    fence: Fence,
    waiter: Client,
    wait: Option<JoinHandle<Result<LeaseReply, Refusal>>>,
}

impl Work for Relay {
    async fn prepare(&mut self) -> Result<()> {
        let waiter = self.waiter.clone();
        self.wait = Some(tokio::spawn(async move { waiter.wait(&acquire(&file(0)), Duration::from_secs(60)).await }));
        while self.holder.call(&List::default()).await?.waiters.is_empty() {}
        Ok(())
    }

    async fn once(&mut self) -> Result<()> {
        let (release, wait) = (Release { resources: vec![resource(&file(0))], fence: self.fence }, self.wait.take());
        let (released, granted) = tokio::join!(self.holder.call(&release), wait.context("nobody waits")?);
        self.fence = released.and(granted?)?.lease.fence;
        std::mem::swap(&mut self.holder, &mut self.waiter);
        Ok(())
    }
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let bus = Bus::up()?;
    let agents = bus.agents("agent", Role::Agent, 3).await?;
    let fence = agents[0].call(&acquire(&file(0))).await?.lease.fence;
    let relay = Relay { holder: agents[0].clone(), fence, waiter: agents[1].clone(), wait: None };
    let contenders = vec![
        Contender::new("release to the waiter's grant", bus.processes(), vec![relay]),
        Contender::new("acquire", bus.processes(), vec![Acquirer(Leaser::new(agents[2].clone(), &file(1)))]),
    ];
    let figures = race(plan, contenders).await?;
    let verdict = Verdict::at_most(3.0, figures[0].p99_ms() / figures[1].p99_ms(), "an acquire's p99");
    Ok(Section::of_latencies("A waiter's wake-up", &figures, vec![verdict]))
}
