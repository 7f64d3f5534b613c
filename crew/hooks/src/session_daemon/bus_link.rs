//! Keeps the session on the bus. A background task joins, sends heartbeats, renews leases, and joins again if need be.
//!
//! The task also records whether the bus can be reached, so that no hook waits long for a bus that is down.

use std::{fs::File, sync::Arc, time::Duration};

use anyhow::Result;
use crewbus_local::{
    connection::{configured_endpoint, token_from_environment},
    environment::variable,
};
use crewbus_nats::{Client, Run};
use crewbus_protocol::{Code, Refusal};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    agent_name::{Agent, take_free_name},
    info_file::InfoFile,
};
use crate::{
    discovery::{Credentials, agent_token},
    local_bus,
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
/// How long the first hooks wait for a bus that is starting.
const BUS_START_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The capability with which a session registers.
const CAPABILITY: &str = "session";
/// When one of these fields of the status changes, a heartbeat is sent at once.
const URGENT_STATUS_FIELDS: [&str; 2] = ["lifecycle", "health"];

/// The handle of the background task.
pub struct BusLink {
    shared: Arc<Shared>,
    task: JoinHandle<()>,
    /// After this time, hooks no longer wait for the bus to start.
    start_deadline: Instant,
}

/// What the handle and the task share. The methods of this type are the task's.
struct Shared {
    info_file: Arc<InfoFile>,
    state: watch::Sender<LinkState>,
    /// The ASP status for the next heartbeat.
    status: watch::Sender<Value>,
    /// This asks the task to start the local bus, if that is down.
    bus_wanted: Notify,
}

#[derive(Clone, Default)]
struct LinkState {
    /// `None` until the session has first joined the bus.
    run: Option<Run>,
    /// Why the bus cannot be used just now.
    error: Option<String>,
    /// Whether another session has started with the same token, and so has ended our run for good.
    is_displaced: bool,
}

/// One period during which the session is on the bus.
struct Membership {
    run: Run,
    /// See [`Agent::name_lock`].
    name_lock: Option<File>,
}

/// The run of the worker or of `crewbus run` that started the harness, if one did. That process sends the heartbeats
/// and ends the run, so the daemon does neither.
fn inherited_run() -> Option<String> {
    agent_token().and(variable("CREWBUS_RUN"))
}

impl BusLink {
    pub fn start(name_prefix: String, info_file: Arc<InfoFile>) -> Self {
        let shared = Arc::new(Shared {
            info_file,
            state: watch::Sender::default(),
            status: watch::Sender::new(json!({ "lifecycle": "idle" })),
            bus_wanted: Notify::new(),
        });
        let task = tokio::spawn(shared.clone().run(name_prefix));
        Self { shared, task, start_deadline: Instant::now() + BUS_START_TIMEOUT }
    }

    /// The session's client, or the reason why the bus cannot be used just now.
    pub async fn client(&self) -> Result<Client, String> {
        let mut states = self.shared.state.subscribe();
        let first_outcome = states.wait_for(|state| state.run.is_some() || state.error.is_some());
        // If this times out, the state still has neither, which is handled below.
        _ = timeout_at(self.start_deadline, first_outcome).await;

        match states.borrow().clone() {
            LinkState { error: Some(error), .. } => Err(error),
            LinkState { run: Some(run), .. } if run.client.is_connected() => Ok(run.client),
            LinkState { run: Some(_), .. } => Err("the connection to the bus is down".to_owned()),
            LinkState { run: None, .. } => Err("the bus is still starting".to_owned()),
        }
    }

    /// Whether another session has started with the same token, and so has ended our run for good.
    pub fn is_displaced(&self) -> bool {
        self.shared.state.borrow().is_displaced
    }

    /// Records that a call has failed. Later hooks then do not wait for the bus, until a heartbeat gets through.
    pub fn mark_unreachable(&self, error: &str) {
        self.shared.set_error(Some(error.to_owned()));
        // This wakes the task, which tries a heartbeat at once.
        self.shared.status.send_modify(|_| {});
    }

    /// Has the local bus started in the background, if it is down.
    pub fn request_bus_start(&self) {
        self.shared.bus_wanted.notify_one();
    }

    /// Sets the status that the next heartbeat reports.
    pub fn set_status(&self, status: Value) {
        self.shared.status.send_if_modified(|current| {
            let is_urgent = URGENT_STATUS_FIELDS.iter().any(|field| current[field] != status[field]);
            *current = status;
            is_urgent
        });
    }

    /// Ends the session's run, which frees what it holds, and stops the task.
    pub async fn end(self) {
        let run = self.shared.state.borrow().run.clone();
        if let Some(run) = run
            && inherited_run().is_none()
            && run.client.is_connected()
            && !matches!(timeout(CALL_TIMEOUT, run.end()).await, Ok(Ok(())))
        {
            tracing::warn!("cannot end the session's run, so its leases will last until they expire");
        }

        // The task holds the name's lock, so it is stopped only after the run has ended.
        self.task.abort();
        // The result only says that the task was aborted.
        _ = self.task.await;
    }
}

impl Shared {
    async fn run(self: Arc<Self>, name_prefix: String) {
        self.start_local_bus().await;
        tokio::join!(self.stay_joined(&name_prefix), self.start_local_bus_when_wanted());
    }

    async fn start_local_bus(&self) {
        match spawn_blocking(local_bus::start).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.set_error(Some(format!("{error:#}"))),
            Err(panic) => tracing::warn!("cannot start the bus: {panic}"),
        }
    }

    async fn start_local_bus_when_wanted(&self) {
        loop {
            self.bus_wanted.notified().await;
            self.start_local_bus().await;
        }
    }

    fn set_error(&self, error: Option<String>) {
        self.info_file.update(|info| info.bus_error.clone_from(&error));
        self.state.send_modify(|state| state.error = error);
    }

    fn has_error(&self) -> bool {
        self.state.borrow().error.is_some()
    }

    /// Joins the bus, and joins again after each failure. Returns only if the session may not come back.
    async fn stay_joined(&self, name_prefix: &str) {
        loop {
            match self.join(name_prefix).await {
                Ok(membership) => {
                    let refusal = self.send_heartbeats(&membership.run).await;
                    self.set_error(Some(refusal.message));

                    // If another process starts under a name that we picked, we pick another. But we do not fight over
                    // a name from the environment, and do not replace a token that was revoked.
                    let is_displaced = refusal.code == Code::StaleFence;
                    let may_rejoin =
                        refusal.code == Code::UnknownAgent || (is_displaced && membership.name_lock.is_some());
                    if !may_rejoin {
                        self.state.send_modify(|state| state.is_displaced = is_displaced);
                        return;
                    }
                }
                Err(error) => self.set_error(Some(format!("{error:#}"))),
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn join(&self, name_prefix: &str) -> Result<Membership> {
        let Agent { token, client, name_lock } = connect_as_agent(name_prefix).await?;
        let client = client.with_timeout(CALL_TIMEOUT).with_traceparent(variable("TRACEPARENT"));
        let run = match inherited_run() {
            Some(id) => Run::resume(client, id.parse().map_err(anyhow::Error::msg)?),
            None => {
                let run = Run::new(client);
                run.begin(HEARTBEAT_INTERVAL, &[CAPABILITY]).await?;
                run
            }
        };

        let credentials = Credentials { token, run_id: run.id().clone() };
        self.info_file.update(|info| info.credentials = Some(credentials.into()));
        self.state.send_modify(|state| state.run = Some(run.clone()));
        self.set_error(None);
        Ok(Membership { run, name_lock })
    }

    /// Sends heartbeats and renews the session's leases, until the bus no longer accepts the run. Returns that refusal.
    async fn send_heartbeats(&self, run: &Run) -> Refusal {
        let mut statuses = self.status.subscribe();
        let mut renew_at = Instant::now();
        loop {
            let status = statuses.borrow_and_update().clone();
            let mut outcome = if inherited_run().is_some() { Ok(()) } else { run.heartbeat(status).await };
            if outcome.is_ok() && (renew_at <= Instant::now() || self.has_error()) {
                renew_at = Instant::now() + HEARTBEAT_INTERVAL;
                outcome = run.renew_all().await;
            }
            match outcome {
                Ok(()) => self.set_error(None),
                Err(refusal) if refusal.code.is_transient() => self.set_error(Some(refusal.message)),
                Err(refusal) => return refusal,
            }

            let wake_at = if self.has_error() { Instant::now() + RETRY_DELAY } else { renew_at };
            // The next heartbeat is due either way: when the status has changed, or when the time is up.
            _ = timeout_at(wake_at, statuses.changed()).await;
        }
    }
}

/// Connects as the agent that the environment names, or else under a free name.
async fn connect_as_agent(name_prefix: &str) -> Result<Agent> {
    let endpoint = spawn_blocking(configured_endpoint).await??;
    match token_from_environment()? {
        Some(token) if !token.name.is_chief() => {
            let client = Client::connect(&endpoint, &token).await?;
            Ok(Agent { token, client, name_lock: None })
        }
        _ => take_free_name(name_prefix, &endpoint).await,
    }
}
