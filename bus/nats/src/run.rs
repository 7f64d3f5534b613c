//! A run: the time from an agent's registration to its deregistration, with the heartbeats and renewals in between.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use chrono::Utc;
use crewbus_protocol::{
    Refusal, RunId,
    asp::{AspEvent, EventType},
    delegation::Renew,
    lease::{self, RenewAll},
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::client::Client;

/// One run of an agent. Clones share it.
#[derive(Clone)]
pub struct Run {
    /// What is granted through this client belongs to the run, and is freed when the run ends.
    pub client: Client,
    /// The sequence number of the run's next ASP event.
    next_seq: Arc<AtomicU64>,
}

impl Run {
    /// Makes a run that has yet to [`begin`](Self::begin).
    pub fn new(client: Client) -> Self {
        let id = Uuid::new_v4().to_string().parse().expect("a UUID is a valid run id");
        Self { client: client.with_run(Some(id)), next_seq: Arc::default() }
    }

    /// Continues a run that another process began.
    pub fn resume(client: Client, id: RunId) -> Self {
        // Counting from the clock puts our events after all those of the other process.
        let first_seq = Utc::now().timestamp_micros() as u64;
        Self { client: client.with_run(Some(id)), next_seq: Arc::new(AtomicU64::new(first_seq)) }
    }

    pub fn id(&self) -> &RunId {
        self.client.run_id().expect("both constructors give the client a run id")
    }

    /// Sets the timeout of the run's client.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { client: self.client.with_timeout(timeout), ..self }
    }

    /// Makes the agent's next ASP event. `fields` is a JSON object with the members that are particular to its type.
    pub fn next_event(&self, event_type: EventType, fields: Value) -> AspEvent {
        let event_id = Uuid::new_v4().to_string();
        let seq = self.next_seq.fetch_add(1, Relaxed);
        AspEvent::new(event_type, self.client.me().as_str(), event_id, seq, Utc::now(), fields)
    }

    /// Registers the agent. It counts as unreachable after two and a half heartbeat intervals of silence.
    pub async fn begin(&self, heartbeat_interval: Duration, capabilities: &[&str]) -> Result<(), Refusal> {
        self.begin_with_stall_limit(heartbeat_interval, capabilities, None).await
    }

    /// Like [`Self::begin`]. With `stall_after`, the agent also counts as stalled once it has had work for that long
    /// without a rise in its `progressSeq`.
    pub async fn begin_with_stall_limit(
        &self,
        heartbeat_interval: Duration,
        capabilities: &[&str],
        stall_after: Option<Duration>,
    ) -> Result<(), Refusal> {
        let seconds = |duration: Duration| duration.as_millis().div_ceil(1_000) as u64;
        let mut fields = json!({ "heartbeatIntervalSec": seconds(heartbeat_interval), "capabilities": capabilities });
        if let Some(stall_after) = stall_after {
            fields["stallAfterSec"] = json!(seconds(stall_after));
        }
        let register = AspEvent { event_id: self.id().to_string(), ..self.next_event(EventType::Register, fields) };
        self.client.call(&register).await?;
        Ok(())
    }

    /// Sends a heartbeat. `state` is a JSON object with any of ASP's `lifecycle`, `health`, `activity` and `metrics`.
    pub async fn heartbeat(&self, state: Value) -> Result<(), Refusal> {
        self.client.call(&self.next_event(EventType::Heartbeat, state)).await?;
        Ok(())
    }

    /// Renews the agent's task claims and the run's leases. If nothing is held, it costs the bus no write.
    pub async fn renew_all(&self) -> Result<(), Refusal> {
        let own_leases = lease::List { holder: Some(self.client.me().clone()), ..lease::List::default() };
        if !self.client.call(&own_leases).await?.leases.is_empty() {
            self.client.call(&RenewAll {}).await?;
        }

        for task in self.client.claimed_tasks().await? {
            let renewal = Renew { id: task.id, fence: task.fence.unwrap_or_default() };
            // Any other refusal is ignored: a claim that has just ended is no reason to let the rest expire.
            if let Err(refusal) = self.client.call(&renewal).await
                && refusal.code.is_transient()
            {
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Deregisters the agent, which frees all that the run holds.
    pub async fn end(&self) -> Result<(), Refusal> {
        self.client.call(&self.next_event(EventType::Deregister, json!({}))).await?;
        Ok(())
    }
}
