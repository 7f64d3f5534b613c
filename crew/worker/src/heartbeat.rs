//! The heartbeats that tell the bus that an agent is alive, and what it is doing.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use chrono::SecondsFormat;
use crewbus_nats::Run;
use crewbus_protocol::{
    Refusal, Timestamp, lease::RenewAll, shorten, status::LAST_ACTIVITY_METRIC, usage::TokenCounts,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::log;

/// Two of the values of `health` in the Agent Status Protocol (ASP).
const HEALTHY: &str = "healthy";
const DEGRADED: &str = "degraded";
/// How much of an error `crewbus status` shows.
const MAX_ERROR_CHARS: usize = 200;
const HEARTBEATS_PER_TTL: u32 = 4;
const MIN_TTL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct HeartbeatOptions {
    /// How often to send a heartbeat and to renew leases.
    pub interval: Duration,
}

impl HeartbeatOptions {
    /// How long a lease or a claim lasts without a renewal. It is short, because the bus waits this long for a silent
    /// holder before it grants the lease to anyone else.
    pub(crate) fn ttl(self) -> Duration {
        (self.interval * HEARTBEATS_PER_TTL).max(MIN_TTL)
    }
}

/// What each heartbeat says.
#[derive(Default)]
pub struct AgentStatus {
    pub is_busy: bool,
    /// What the agent's harnesses have used in this run, as far as the bus has recorded it.
    pub usage: TokenCounts,
    /// When the agent's command last wrote output, changed a file or used the processor.
    pub last_activity: Option<Timestamp>,
    /// How many times activity has been seen.
    activity_count: u64,
    /// An ASP `health` value. It is `None` until the agent has had a problem.
    health: Option<&'static str>,
    /// What the agent is waiting for, or what is wrong.
    health_detail: Option<String>,
}

impl AgentStatus {
    pub fn record_activity(&mut self, at: Timestamp) {
        self.last_activity = Some(at);
        self.activity_count += 1;
    }

    fn health(&self) -> &'static str {
        self.health.unwrap_or(HEALTHY)
    }

    fn to_asp(&self) -> Value {
        let lifecycle = if self.is_busy { "busy" } else { "idle" };
        let mut state = json!({ "lifecycle": lifecycle, "metrics": {} });
        if self.is_busy
            && let Some(last_activity) = self.last_activity
        {
            let last_activity = last_activity.to_rfc3339_opts(SecondsFormat::Secs, true);
            state["activity"] = json!(format!("last active at {last_activity}"));
            state["metrics"][LAST_ACTIVITY_METRIC] = json!(last_activity);
            state["progressSeq"] = json!(self.activity_count);
        }
        if let Some(detail) = &self.health_detail {
            state["activity"] = json!(detail);
        }
        if let Some(health) = self.health {
            state["health"] = json!(health);
        }
        if !self.usage.is_zero() {
            state["metrics"]["tokensIn"] = json!(self.usage.tokens_in);
            state["metrics"]["tokensOut"] = json!(self.usage.tokens_out);
        }
        state
    }
}

/// Sends an agent's heartbeats. Its clones share one status.
#[derive(Clone)]
pub struct StatusReporter {
    run: Run,
    status: Arc<Mutex<AgentStatus>>,
}

impl StatusReporter {
    pub fn new(run: Run) -> Self {
        Self { run, status: Arc::default() }
    }

    /// Reads or changes what the next heartbeat says.
    pub fn with_status<T>(&self, access: impl FnOnce(&mut AgentStatus) -> T) -> T {
        access(&mut self.status.lock().expect("no holder of the lock panics"))
    }

    pub fn is_healthy(&self) -> bool {
        self.with_status(|status| status.health() == HEALTHY)
    }

    /// Sends a heartbeat now, ahead of the next regular one.
    pub async fn report_now(&self) {
        // If this one is lost, the next heartbeat says the same.
        if let Err(refusal) = self.send_heartbeat().await {
            log::debug(self.run.client.me(), format!("an extra heartbeat failed: {refusal}"));
        }
    }

    /// Reports an ASP `health` value and its cause, unless the bus has both already.
    pub async fn report_health(&self, health: &'static str, detail: Option<String>) {
        if self.with_status(|status| status.health() == health && status.health_detail == detail) {
            return;
        }
        self.with_status(|status| {
            status.health = Some(health);
            status.health_detail = detail;
        });
        self.report_now().await;
    }

    pub async fn report_healthy(&self) {
        self.report_health(HEALTHY, None).await;
    }

    pub async fn report_degraded(&self, error: &str) {
        self.report_health(DEGRADED, Some(shorten(error, MAX_ERROR_CHARS))).await;
    }

    async fn send_heartbeat(&self) -> Result<(), Refusal> {
        let state = self.with_status(|status| status.to_asp());
        self.run.heartbeat(state).await
    }

    /// Sends heartbeats until the bus refuses one, and returns that refusal.
    pub async fn send_heartbeats(self, interval: Duration) -> Refusal {
        let mut was_unreachable = false;
        loop {
            let next_heartbeat = Instant::now() + interval;
            let is_unreachable = match self.send_heartbeat().await {
                Ok(()) => false,
                Err(refusal) if refusal.code.is_transient() => true,
                Err(refusal) => return refusal,
            };

            if is_unreachable != was_unreachable {
                let change = if is_unreachable { "the bus is away; waiting for it" } else { "the bus is back" };
                log::info(self.run.client.me(), change);
            }
            was_unreachable = is_unreachable;
            sleep_until(next_heartbeat).await;
        }
    }

    /// While the agent is busy, renews the leases that its command has acquired for itself. It never returns.
    pub async fn renew_command_leases(self, interval: Duration) -> Refusal {
        loop {
            let next_renewal = Instant::now() + interval;
            let is_busy = self.with_status(|status| status.is_busy);
            // The heartbeats already notice a bus that is unreachable, or that refuses this run.
            if is_busy && let Err(refusal) = self.run.client.call(&RenewAll {}).await {
                log::debug(self.run.client.me(), format!("the command's own leases were not renewed: {refusal}"));
            }
            sleep_until(next_renewal).await;
        }
    }
}
