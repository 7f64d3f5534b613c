//! How long a waiting agent takes to learn that it has the lease, counted from when the holder sends its release.

use std::time::Duration;

use anyhow::{Context, Result};
use crewbus_bench::{
    measure::{Caller, Contender, Options, run_rounds},
    report::{Section, TargetResult},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Refusal, Role,
    lease::{LeaseReply, List, Release},
};
use tokio::task::JoinHandle;

use crate::systems::{
    bus::Bus,
    callers::{AcquireCaller, acquire_request, parse_resource},
    leased_file,
};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Two agents that pass one lease back and forth. One operation is a release, and the grant that follows it.
struct HandoffCaller {
    holder: Client,
    fence: Fence,
    waiter: Client,
    pending_acquire: Option<JoinHandle<Result<LeaseReply, Refusal>>>,
}

fn contested_file() -> String {
    leased_file(0)
}

impl Caller for HandoffCaller {
    /// Makes the waiter ask for the lease, and polls until the bus lists it as waiting.
    async fn prepare(&mut self) -> Result<()> {
        let waiter = self.waiter.clone();
        let acquire = async move { waiter.wait(&acquire_request(&contested_file()), WAIT_TIMEOUT).await };
        self.pending_acquire = Some(tokio::spawn(acquire));
        loop {
            let leases = self.holder.call(&List::default()).await?;
            if !leases.waiters.is_empty() {
                return Ok(());
            }
        }
    }

    async fn run_once(&mut self) -> Result<()> {
        let release = Release { resources: vec![parse_resource(&contested_file())], fence: self.fence };
        let pending_acquire = self.pending_acquire.take().context("nobody is waiting for the lease")?;
        let (released, joined) = tokio::join!(self.holder.call(&release), pending_acquire);
        let granted = joined?;
        released?;

        self.fence = granted?.lease.fence;
        std::mem::swap(&mut self.holder, &mut self.waiter);
        Ok(())
    }
}

pub async fn measure(options: &Options) -> Result<Section> {
    let bus = Bus::up()?;
    let agents = bus.connect_agents("agent", Role::Agent, 3).await?;
    let holder = agents[0].clone();
    let fence = holder.call(&acquire_request(&contested_file())).await?.lease.fence;
    let handoff = HandoffCaller { holder, fence, waiter: agents[1].clone(), pending_acquire: None };
    let plain_acquire = AcquireCaller::new(agents[2].clone(), &leased_file(1));

    let contenders = vec![
        Contender::new("release to the waiter's grant", bus.processes(), vec![handoff]),
        Contender::new("acquire", bus.processes(), vec![plain_acquire]),
    ];
    let results = run_rounds(options, contenders).await?;
    let target = TargetResult::at_most(3.0, results[0].p99_ms() / results[1].p99_ms(), "an acquire's p99");
    Ok(Section::of_latencies("A waiter's wake-up", &results, vec![target]))
}
