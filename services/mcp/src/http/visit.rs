//! Heartbeats and renews for a client over HTTP, for as long as that seems to be there.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use crewbus_nats::{Client, ClientPool, Run};
use crewbus_protocol::{Code, Refusal, access::Whoami, status, token::Token};
use serde_json::json;
use tokio::{
    sync::{Mutex as Turn, watch},
    time::{Instant, sleep},
};

/// How long a client that keeps no stream open is taken to be there after a request.
pub const QUIET: Duration = Duration::from_secs(600);
/// How long one whose stream has broken has to come back.
const RETURN_WITHIN: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(4);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// What the bus is told to expect. It is long, so that a restart of the gateway costs a quiet client nothing.
const PROMISED_HEARTBEAT: Duration = Duration::from_secs(240);
/// Marks the runs that a gateway began, and that another may carry on.
const CAPABILITY: &str = "mcp-over-http";

#[derive(Clone, Copy)]
struct Traffic {
    open: usize,
    leaves_at: Instant,
}

/// A request, until its response has ended.
pub struct Open {
    traffic: watch::Sender<Traffic>,
    /// Its end suggests that the client has gone.
    pub is_parting: bool,
}

impl Drop for Open {
    fn drop(&mut self) {
        let leaves_at = Instant::now() + if self.is_parting { RETURN_WITHIN } else { QUIET };
        self.traffic.send_modify(|traffic| *traffic = Traffic { open: traffic.open - 1, leaves_at });
    }
}

#[derive(Clone)]
struct Visit {
    client: Client,
    traffic: watch::Sender<Traffic>,
}

/// Held while a visit begins or ends, so that the two never cross.
type Slot = Arc<Turn<Option<Visit>>>;

pub struct Visits {
    callers: ClientPool,
    /// By the token's hash.
    slots: Mutex<HashMap<String, Slot>>,
}

/// The run that the agent is in, and whether it is ours to report on. A wrapper's is left to the wrapper.
async fn join(client: &Client) -> Result<(Run, bool), Refusal> {
    match client.call(&status::Show { agent_id: client.me().to_string() }).await.map(|reply| reply.agent) {
        Ok(agent) if agent.is_present() && !agent.is_inferred() => {
            Ok((Run::resume(client.clone(), agent.run), agent.capabilities.iter().any(|own| own == CAPABILITY)))
        }
        Err(refusal) if refusal.code != Code::UnknownAgent => Err(refusal),
        _ => {
            let run = Run::new(client.clone());
            run.begin(PROMISED_HEARTBEAT, &[CAPABILITY]).await.map(|()| (run, true))
        }
    }
}

/// One that may only read, such as an observer, has no run.
async fn attend(client: &Client) -> Result<Option<(Run, bool)>, Refusal> {
    match join(client).await {
        Err(refusal) if refusal.code == Code::Forbidden => Ok(None),
        joined => joined.map(Some),
    }
}

async fn stay(visit: Visit, mut run: Option<(Run, bool)>, slot: Slot) {
    loop {
        sleep(HEARTBEAT).await;
        let mut turn = slot.lock().await;
        let Traffic { open, leaves_at } = *visit.traffic.borrow();
        if open == 0 && leaves_at <= Instant::now() {
            if let Some((run, true)) = &run {
                _ = run.end().await;
            }
            return *turn = None;
        }
        drop(turn);
        if let Some((current, is_ours)) = &run {
            _ = current.renew_all().await;
            let state = json!({ "lifecycle": "online" });
            if !is_ours || current.heartbeat(state).await.is_err_and(|refusal| !refusal.code.is_transient()) {
                run = attend(&visit.client).await.unwrap_or(run);
            }
        }
    }
}

impl Visits {
    pub fn new(callers: ClientPool) -> Self {
        Self { callers, slots: Mutex::default() }
    }

    fn slot(&self, token: &Token) -> Slot {
        let mut slots = self.slots.lock().expect("no holder panics");
        if !slots.contains_key(&token.hash()) {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1);
        }
        slots.entry(token.hash()).or_default().clone()
    }

    pub async fn enter(&self, token: &Token) -> Result<(Client, Open), Refusal> {
        let slot = self.slot(token);
        let mut turn = slot.lock().await;
        let visit = match &*turn {
            // A revocation counts at once.
            Some(visit) => visit.client.call(&Whoami {}).await.map(|_| visit.clone())?,
            None => {
                let client = self.callers.client_for(token).await?.with_timeout(PATIENCE);
                client.call(&Whoami {}).await?;
                let run = if token.name.is_chief() { None } else { attend(&client).await? };
                let visit =
                    Visit { client, traffic: watch::Sender::new(Traffic { open: 0, leaves_at: Instant::now() }) };
                tokio::spawn(stay(visit.clone(), run, slot.clone()));
                turn.insert(visit).clone()
            }
        };
        visit.traffic.send_modify(|traffic| traffic.open += 1);
        Ok((visit.client, Open { traffic: visit.traffic, is_parting: false }))
    }
}
