//! Renews one right, and knows at each moment whether it can be relied on.

use std::time::Duration;

use crewbus_nats::Client;
use crewbus_protocol::{Refusal, Verb};
use nix::time::{ClockId, clock_gettime};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use super::Pace;

/// How often the clock is read. A timer would sleep through a suspend.
pub const GLANCE: Duration = Duration::from_millis(50);

/// A clock that runs on while the machine sleeps.
fn now() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).expect("the system has a clock").into()
}

pub enum Right {
    Held,
    /// Its time has run out on our clock, with no word from the bus.
    Unconfirmed,
    Lost(Refusal),
}

pub struct Keeper {
    /// Until when the right is sure, or why it is lost.
    until: watch::Receiver<Result<Duration, Refusal>>,
    _renewing: JoinSet<()>,
}

impl Keeper {
    /// The right starts unconfirmed, because there is no knowing how long ago a grant that was waited for was made.
    pub fn start<V: Verb<Reply: Send> + Send + Sync + 'static>(client: &Client, renewal: V, pace: Pace) -> Self {
        let (client, (publish, until)) =
            (client.clone().with_patience(pace.heartbeat), watch::channel(Ok(Duration::ZERO)));
        let mut renewing = JoinSet::new();
        renewing.spawn(async move {
            loop {
                let sent = now();
                match client.call(&renewal).await {
                    Ok(_) => _ = publish.send_replace(Ok(sent + pace.ttl())),
                    Err(refusal) if refusal.code.is_passing() => continue,
                    Err(refusal) => return drop(publish.send_replace(Err(refusal))),
                }
                while now() < sent + pace.heartbeat {
                    sleep(GLANCE).await;
                }
            }
        });
        Self { until, _renewing: renewing }
    }

    pub fn right(&self) -> Right {
        match &*self.until.borrow() {
            Ok(until) if now() + 2 * GLANCE < *until => Right::Held,
            Ok(_) => Right::Unconfirmed,
            Err(refusal) => Right::Lost(refusal.clone()),
        }
    }

    pub async fn confirmed(&mut self) -> Result<(), Refusal> {
        loop {
            match self.right() {
                Right::Held => return Ok(()),
                Right::Lost(refusal) => return Err(refusal),
                Right::Unconfirmed => _ = self.until.changed().await,
            }
        }
    }
}
