//! One life of an agent on the bus: reporting that it is there, and renewing what it holds.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crewbus_protocol::{
    Refusal, RunId,
    asp::{AspEvent, EventType},
    delegation::{Card, Renew, Watch},
    lease::{self, Keep},
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Client;

/// Clones share it.
#[derive(Clone)]
pub struct Run {
    /// What is granted through this belongs to the run, and is freed when that ends.
    pub client: Client,
    seq: Arc<AtomicU64>,
}

impl Run {
    /// A run that has yet to [`begin`](Self::begin).
    pub fn new(client: Client) -> Self {
        let id = Uuid::new_v4().to_string().parse().expect("a UUID is a run id");
        Self { client: client.in_run(Some(id)), seq: Arc::default() }
    }

    /// Carries on a run that another process began. Counting from the clock puts its events after that one's.
    pub fn resume(client: Client, id: RunId) -> Self {
        Self { client: client.in_run(Some(id)), seq: Arc::new((chrono::Utc::now().timestamp_micros() as u64).into()) }
    }

    pub fn id(&self) -> &RunId {
        self.client.run().expect("it was given one")
    }

    pub fn with_patience(self, patience: Duration) -> Self {
        Self { client: self.client.with_patience(patience), ..self }
    }

    /// An ASP event of the agent's own, with the members of the object `fields`.
    pub fn event(&self, event_type: EventType, fields: Value) -> AspEvent {
        let (id, seq) = (Uuid::new_v4().to_string(), self.seq.fetch_add(1, Relaxed));
        AspEvent::new(event_type, self.client.me().as_str(), id, seq, chrono::Utc::now(), fields)
    }

    /// The agent is unreachable after two and a half `heartbeat`s of silence.
    pub async fn begin(&self, heartbeat: Duration, capabilities: &[&str]) -> Result<(), Refusal> {
        let seconds = heartbeat.as_millis().div_ceil(1_000) as u64;
        let fields = json!({ "heartbeatIntervalSec": seconds, "capabilities": capabilities });
        let register = AspEvent { event_id: self.id().to_string(), ..self.event(EventType::Register, fields) };
        self.client.call(&register).await.map(drop)
    }

    /// `state` has ASP's `lifecycle`, `health`, `activity` or `metrics`.
    pub async fn heartbeat(&self, state: Value) -> Result<(), Refusal> {
        self.client.call(&self.event(EventType::Heartbeat, state)).await.map(drop)
    }

    /// Renews the agent's claims, and the run's leases. With nothing held it costs the bus no write.
    pub async fn renew_all(&self) -> Result<(), Refusal> {
        let own = lease::List { holder: Some(self.client.me().clone()), ..lease::List::default() };
        if !self.client.call(&own).await?.leases.is_empty() {
            self.client.call(&Keep {}).await?;
        }
        for Card { id, fence, .. } in self.client.claims().await? {
            match self.client.call(&Renew { id, fence: fence.unwrap_or_default() }).await {
                Err(refusal) if refusal.code.is_transient() => return Err(refusal),
                // One that has just ended is no reason to let the others run out.
                _ => {}
            }
        }
        Ok(())
    }

    /// Frees all that the run holds.
    pub async fn end(&self) -> Result<(), Refusal> {
        self.client.call(&self.event(EventType::Deregister, json!({}))).await.map(drop)
    }
}

impl Client {
    /// The tasks that this agent is working on.
    pub async fn claims(&self) -> Result<Vec<Card>, Refusal> {
        Ok(self.call(&Watch { holder: Some(self.me().clone()), ..Watch::default() }).await?.claimed)
    }
}
