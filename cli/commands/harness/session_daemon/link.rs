//! The session's name on the bus, and its heartbeat. No hook waits long for a bus that is away.

use std::{fs::File, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use crewbus_local::{
    connection,
    environment::{self, variable},
    files::{try_lock, write_private},
    home::Home,
};
use crewbus_nats::{Client, Endpoint, Run};
use crewbus_protocol::{Code, Name, Refusal, access, registry, status, token::Token};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    task::{JoinHandle, spawn_blocking},
    time::{Instant, timeout, timeout_at},
};

use super::Seat;
use crate::{commands::harness::seat, session};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// Of a session's leases and claims.
pub const TTL: Duration = Duration::from_secs(20);
const CALL_PATIENCE: Duration = Duration::from_secs(4);
/// How long the first hooks wait for a bus that is starting.
const START_PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
const MAX_SESSIONS: u16 = 1_000;
const CAPABILITY: &str = "session";

#[derive(Clone, Default)]
struct Standing {
    run: Option<Run>,
    trouble: Option<String>,
    /// Another session has started with the same token.
    is_displaced: bool,
}

struct Shared {
    seat: Arc<Seat>,
    standing: watch::Sender<Standing>,
    /// The fields of the next heartbeat.
    state: watch::Sender<Value>,
    /// The user has asked for something, so a local bus that is down may be started.
    demand: Notify,
}

pub struct Link {
    shared: Arc<Shared>,
    task: JoinHandle<()>,
    gives_up_at: Instant,
}

/// Under a wrapper, which heartbeats and says goodbye itself.
fn is_guest() -> bool {
    !seat::given().is_empty() && variable("CREWBUS_RUN").is_some()
}

/// The token that this home has for the name, or a new one if nobody has ever had the name.
async fn claim(name: &Name, endpoint: &Endpoint, enroller: &Token) -> Result<Option<Token>> {
    let file = seat::directory()?.join(format!("names/{}/{name}.token", enroller.workspace));
    if let Some(kept) = std::fs::read_to_string(&file).ok().and_then(|text| text.parse().ok()) {
        match Client::connect(endpoint, &kept).await {
            Err(refusal) if refusal.code == Code::Unauthenticated => {}
            connected => return Ok(connected.map(|_| Some(kept))?),
        }
    }
    let (client, token) =
        (Client::connect(endpoint, enroller).await?, Token::generate(enroller.workspace.clone(), name.clone()));
    write_private(&file, &token.reveal())?;
    let enrol = async {
        client.call(&registry::Enrol { name: name.clone() }).await?;
        client.call(&access::Enrol { name: name.clone(), token_hash: token.hash() }).await
    };
    match enrol.await {
        Err(Refusal { code: Code::Forbidden | Code::Invalid | Code::AgentDisabled, .. }) => Ok(None),
        enrolled => Ok(enrolled.map(|_| Some(token))?),
    }
}

/// The lowest name that no session of this home has, and that nobody is using on the bus. It is ours while the file
/// is open.
async fn free_name(stem: &str, endpoint: &Endpoint) -> Result<(Token, Client, File)> {
    let (home, workspace) = (Home::find()?, environment::workspace()?);
    let missing = "this machine cannot enrol sessions; set the variables that `crewbus invite NAME` prints for it";
    let enroller = home.token(&workspace, &Name::enroller()).context(missing)?;
    for n in 1..=MAX_SESSIONS {
        let name: Name = format!("{stem}-{n}").parse().map_err(anyhow::Error::msg)?;
        let Some(lock) = try_lock(&seat::directory()?.join(format!("names/{workspace}/{name}.lock")))? else {
            continue;
        };
        // The home keeps a worker's token here, and the worker may come back.
        if home.token(&workspace, &name).is_some() {
            continue;
        }
        let Some(token) = claim(&name, endpoint, &enroller).await? else { continue };
        let client = Client::connect(endpoint, &token).await?;
        if !client.call(&registry::Show { name: name.clone() }).await?.agent.liveness.may_work() {
            continue;
        }
        match client.call(&status::Show { agent_id: name.to_string() }).await {
            Ok(reply) if reply.agent.is_present() => {}
            Err(refusal) if refusal.code != Code::UnknownAgent => return Err(refusal.into()),
            _ => return Ok((token, client, lock)),
        }
    }
    bail!("all the names from {stem}-1 to {stem}-{MAX_SESSIONS} are taken; end some sessions")
}

impl Shared {
    fn set_trouble(&self, trouble: Option<String>) {
        self.seat.update(|badge| badge.trouble.clone_from(&trouble));
        self.standing.send_modify(|standing| standing.trouble = trouble);
    }

    async fn join(&self, stem: &str) -> Result<(Run, Option<File>)> {
        let endpoint = spawn_blocking(connection::configured_endpoint).await??;
        let (token, client, lock) = match connection::token_from_environment()?.filter(|token| !token.name.is_chief()) {
            Some(token) => (token.clone(), Client::connect(&endpoint, &token).await?, None),
            None => free_name(stem, &endpoint).await.map(|(token, client, lock)| (token, client, Some(lock)))?,
        };
        let client = client.with_timeout(CALL_PATIENCE).with_traceparent(variable("TRACEPARENT"));
        let run = match variable("CREWBUS_RUN").filter(|_| is_guest()) {
            Some(id) => Run::resume(client, id.parse().map_err(anyhow::Error::msg)?),
            None => Run::new(client),
        };
        if !is_guest() {
            run.begin(HEARTBEAT, &[CAPABILITY]).await?;
        }
        self.seat.update(|badge| badge.identity = Some((token.reveal(), run.id().clone())));
        self.standing.send_modify(|standing| standing.run = Some(run.clone()));
        self.set_trouble(None);
        Ok((run, lock))
    }

    /// Ends only when the bus no longer accepts the run.
    async fn heartbeat(&self, run: &Run) -> Refusal {
        let (mut states, mut renew_at) = (self.state.subscribe(), Instant::now());
        loop {
            let state = states.borrow_and_update().clone();
            let mut outcome = if is_guest() { Ok(()) } else { run.heartbeat(state).await };
            if outcome.is_ok() && (renew_at <= Instant::now() || self.standing.borrow().trouble.is_some()) {
                renew_at = Instant::now() + HEARTBEAT;
                outcome = run.renew_all().await;
            }
            match outcome {
                Ok(()) => self.set_trouble(None),
                Err(refusal) if refusal.code.is_transient() => self.set_trouble(Some(refusal.message)),
                Err(refusal) => return refusal,
            }
            let next = if self.standing.borrow().trouble.is_some() { Instant::now() + RETRY } else { renew_at };
            _ = timeout_at(next, states.changed()).await;
        }
    }

    async fn stay_joined(&self, stem: &str) {
        loop {
            match self.join(stem).await {
                Err(why) => self.set_trouble(Some(format!("{why:#}"))),
                Ok((run, name_lock)) => {
                    let refusal = self.heartbeat(&run).await;
                    // A worker that has started under our name displaces us, and we take another. But a given name is
                    // not fought over, and a token that was revoked is not replaced.
                    let may_rejoin =
                        refusal.code == Code::UnknownAgent || (refusal.code == Code::StaleFence && name_lock.is_some());
                    self.set_trouble(Some(refusal.message));
                    if !may_rejoin {
                        self.standing.send_modify(|standing| standing.is_displaced = refusal.code == Code::StaleFence);
                        return;
                    }
                }
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn start_bus(&self) {
        if let Ok(Err(why)) = spawn_blocking(session::start_bus_on_demand).await {
            self.set_trouble(Some(format!("{why:#}")));
        }
    }
}

impl Link {
    pub fn start(stem: String, seat: Arc<Seat>) -> Self {
        let (standing, state) = (watch::Sender::default(), watch::Sender::new(json!({ "lifecycle": "idle" })));
        let shared = Arc::new(Shared { seat, standing, state, demand: Notify::new() });
        let own = shared.clone();
        let task = tokio::spawn(async move {
            own.start_bus().await;
            let meet_demand = async {
                loop {
                    own.demand.notified().await;
                    own.start_bus().await;
                }
            };
            tokio::join!(own.stay_joined(&stem), meet_demand);
        });
        Self { shared, task, gives_up_at: Instant::now() + START_PATIENCE }
    }

    /// The client, or why the bus cannot be used just now.
    pub async fn client(&self) -> Result<Client, String> {
        let mut standing = self.shared.standing.subscribe();
        _ = timeout_at(self.gives_up_at, standing.wait_for(|now| now.run.is_some() || now.trouble.is_some())).await;
        match standing.borrow().clone() {
            Standing { trouble: Some(why), .. } => Err(why),
            Standing { run: Some(run), .. } if run.client.is_connected() => Ok(run.client),
            Standing { run: Some(_), .. } => Err("the connection to the bus is down".to_owned()),
            Standing { run: None, .. } => Err("the bus is still starting".to_owned()),
        }
    }

    pub fn is_displaced(&self) -> bool {
        self.shared.standing.borrow().is_displaced
    }

    /// Spares later hooks the wait, until a heartbeat gets through.
    pub fn give_up(&self, why: &str) {
        self.shared.set_trouble(Some(why.to_owned()));
        self.shared.state.send_modify(|_| {});
    }

    pub fn demand_bus(&self) {
        self.shared.demand.notify_one();
    }

    /// A change of lifecycle or health is sent at once, and the rest with the next heartbeat.
    pub fn report(&self, state: Value) {
        self.shared.state.send_if_modified(|old| {
            let is_news = ["lifecycle", "health"].iter().any(|field| old[field] != state[field]);
            *old = state;
            is_news
        });
    }

    pub async fn end(self) {
        let run = self.shared.standing.borrow().run.clone();
        // Its task has the name's lock, which must outlast the goodbye.
        if let Some(run) = run.filter(|run| !is_guest() && run.client.is_connected()) {
            _ = timeout(CALL_PATIENCE, run.end()).await;
        }
        self.task.abort();
        _ = self.task.await;
    }
}
