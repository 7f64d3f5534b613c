//! Renews one lease or claim in the background, and knows at each moment whether it can be relied on.

use std::time::Duration;

use crewbus_nats::{Client, retry_transient};
use crewbus_protocol::{Name, Refusal, Verb};
use nix::time::{ClockId, clock_gettime};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use crate::{heartbeat::HeartbeatOptions, log};

/// How often the clock is read. A timer is no substitute, because it does not count time while the machine is
/// suspended.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Reads a clock that keeps running while the machine is suspended.
fn now() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).expect("the system has a clock").into()
}

/// The result of the latest renewal.
enum LastRenewal {
    /// The lease is ours until [`now`] reaches this time.
    ValidUntil(Duration),
    Refused(Refusal),
}

enum LeaseStatus {
    Held,
    /// The lease has expired by our clock, and the bus has not answered.
    Unconfirmed,
    Lost(Refusal),
}

/// What must be done with a command that runs under the lease.
///
/// A bus that does not answer may only be restarting, and then the lease is still ours. So silence only freezes a
/// command, and it takes a refusal to kill it.
pub enum LeaseAction {
    Freeze,
    Resume,
    /// The lease is lost, for this reason.
    Kill(Refusal),
}

/// Renews a lease or a claim until it is dropped.
pub struct LeaseRenewer {
    agent: Name,
    last_renewal: watch::Receiver<LastRenewal>,
    is_frozen: bool,
    /// Dropping this stops the renewals.
    _renewal_task: JoinSet<()>,
}

impl LeaseRenewer {
    /// Starts sending `renewal`. The lease is unconfirmed until the first reply, because a grant that we waited for may
    /// have been made long ago.
    pub fn start<V>(client: &Client, renewal: V, heartbeat: HeartbeatOptions) -> Self
    where
        V: Verb<Reply: Send> + Send + Sync + 'static,
    {
        let agent = client.me().clone();
        let client = client.clone().with_timeout(heartbeat.interval);
        let (results, last_renewal) = watch::channel(LastRenewal::ValidUntil(Duration::ZERO));
        let mut renewal_task = JoinSet::new();
        renewal_task.spawn(renew_until_refused(client, renewal, heartbeat, results));
        Self { agent, last_renewal, is_frozen: false, _renewal_task: renewal_task }
    }

    /// Stands in for a claim where there is none. It is held until `ended` returns.
    pub fn held_until(agent: &Name, ended: impl Future<Output = Refusal> + Send + 'static) -> Self {
        let (results, last_renewal) = watch::channel(LastRenewal::ValidUntil(Duration::MAX));
        let mut renewal_task = JoinSet::new();
        renewal_task.spawn(async move {
            results.send_replace(LastRenewal::Refused(ended.await));
        });
        Self { agent: agent.clone(), last_renewal, is_frozen: false, _renewal_task: renewal_task }
    }

    fn status(&self) -> LeaseStatus {
        match &*self.last_renewal.borrow() {
            // The margin leaves time to freeze the command before the lease expires.
            LastRenewal::ValidUntil(expiry) if now() + 2 * POLL_INTERVAL < *expiry => LeaseStatus::Held,
            LastRenewal::ValidUntil(_) => LeaseStatus::Unconfirmed,
            LastRenewal::Refused(refusal) => LeaseStatus::Lost(refusal.clone()),
        }
    }

    /// Waits until a command may be started under the lease. Fails if the lease is lost.
    pub async fn wait_until_held(&mut self) -> Result<(), Refusal> {
        self.is_frozen = false;
        loop {
            match self.status() {
                LeaseStatus::Held => return Ok(()),
                LeaseStatus::Lost(refusal) => return Err(refusal),
                LeaseStatus::Unconfirmed => {
                    // The sender is dropped only after it has sent a refusal, which the next turn sees.
                    _ = self.last_renewal.changed().await;
                }
            }
        }
    }

    /// What must be done with the command now, if anything. Call this every [`POLL_INTERVAL`].
    pub fn required_action(&mut self) -> Option<LeaseAction> {
        match self.status() {
            LeaseStatus::Lost(refusal) => Some(LeaseAction::Kill(refusal)),
            LeaseStatus::Unconfirmed if !self.is_frozen => {
                self.is_frozen = true;
                log::info(&self.agent, "no renewal has been answered in time, so the command is frozen until one is");
                Some(LeaseAction::Freeze)
            }
            LeaseStatus::Held if self.is_frozen => {
                self.is_frozen = false;
                log::info(&self.agent, "renewed; the command goes on");
                Some(LeaseAction::Resume)
            }
            LeaseStatus::Held | LeaseStatus::Unconfirmed => None,
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }
}

async fn renew_until_refused<V: Verb>(
    client: Client,
    renewal: V,
    heartbeat: HeartbeatOptions,
    results: watch::Sender<LastRenewal>,
) {
    let activity = format!("[{}] renewing a lease", client.me());
    loop {
        let sent_at = match retry_transient(&activity, || renew_once(&client, &renewal)).await {
            Ok(sent_at) => sent_at,
            Err(refusal) => {
                results.send_replace(LastRenewal::Refused(refusal));
                return;
            }
        };
        results.send_replace(LastRenewal::ValidUntil(sent_at + heartbeat.ttl()));

        while now() < sent_at + heartbeat.interval {
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// Returns the time at which the request was sent. A holder must count from then, and not from the reply.
async fn renew_once<V: Verb>(client: &Client, renewal: &V) -> Result<Duration, Refusal> {
    let sent_at = now();
    client.call(renewal).await?;
    Ok(sent_at)
}
