//! Renews one lease or claim, and knows at each moment whether it can be relied on.

use std::time::Duration;

use crewbus_nats::Client;
use crewbus_protocol::{Name, Refusal, Verb};
use nix::{
    sys::signal::Signal,
    time::{ClockId, clock_gettime},
};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use crate::{HeartbeatOptions, log};

/// How often the clock is read. A timer would sleep through a suspend.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A clock that runs on while the machine sleeps.
fn now() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).expect("the system has a clock").into()
}

enum LeaseStatus {
    Held,
    /// Its time has run out on our clock, with no word from the bus.
    Unconfirmed,
    Lost(Refusal),
}

pub struct LeaseRenewer {
    name: Name,
    /// Until when the lease is sure, or why it is lost.
    until: watch::Receiver<Result<Duration, Refusal>>,
    is_frozen: bool,
    _renewing: JoinSet<()>,
}

impl LeaseRenewer {
    /// The lease starts unconfirmed, because there is no knowing how long ago a grant that was waited for was made.
    pub fn start<V>(client: &Client, renewal: V, heartbeat: HeartbeatOptions) -> Self
    where
        V: Verb<Reply: Send> + Send + Sync + 'static,
    {
        let name = client.me().clone();
        let client = client.clone().with_patience(heartbeat.interval);
        let (publish, until) = watch::channel(Ok(Duration::ZERO));
        let mut renewing = JoinSet::new();
        renewing.spawn(async move {
            loop {
                let sent = now();
                match client.call(&renewal).await {
                    Ok(_) => publish.send_modify(|until| *until = Ok(sent + heartbeat.ttl())),
                    Err(refusal) if refusal.code.is_transient() => continue,
                    Err(refusal) => return publish.send_modify(|until| *until = Err(refusal)),
                }
                while now() < sent + heartbeat.interval {
                    sleep(POLL_INTERVAL).await;
                }
            }
        });
        Self { name, until, is_frozen: false, _renewing: renewing }
    }

    fn status(&self) -> LeaseStatus {
        match &*self.until.borrow() {
            Ok(until) if now() + 2 * POLL_INTERVAL < *until => LeaseStatus::Held,
            Ok(_) => LeaseStatus::Unconfirmed,
            Err(refusal) => LeaseStatus::Lost(refusal.clone()),
        }
    }

    /// Waits until a command may be started under it.
    pub async fn confirmed(&mut self) -> Result<(), Refusal> {
        self.is_frozen = false;
        loop {
            match self.status() {
                LeaseStatus::Held => return Ok(()),
                LeaseStatus::Lost(refusal) => return Err(refusal),
                // The sender goes only after it has said that the lease is lost.
                LeaseStatus::Unconfirmed => _ = self.until.changed().await,
            }
        }
    }

    /// The signal, if any, that the command under this lease must be sent now. A refusal means that it must end.
    ///
    /// The bus may only be restarting, and then the lease is still ours. So silence freezes a command, and does not end it.
    pub fn signal_due(&mut self) -> Result<Option<Signal>, Refusal> {
        match self.status() {
            LeaseStatus::Lost(refusal) => Err(refusal),
            LeaseStatus::Unconfirmed if !self.is_frozen => {
                self.is_frozen = true;
                log(&self.name, "no renewal has been answered in time, so the command is frozen until one is");
                Ok(Some(Signal::SIGSTOP))
            }
            LeaseStatus::Held if self.is_frozen => {
                self.is_frozen = false;
                log(&self.name, "renewed; the command goes on");
                Ok(Some(Signal::SIGCONT))
            }
            LeaseStatus::Held | LeaseStatus::Unconfirmed => Ok(None),
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }
}
