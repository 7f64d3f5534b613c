//! One run of an agent, from its `register` to its `deregister`.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use crewbus_nats::{Client, Endpoint, Run};
use crewbus_protocol::{
    Code, Name, Refusal, Role, RunId, Verb,
    lease::Keep,
    registry::{Agent, Show},
    token::Token,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::{
    process::Command,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{Pace, guard::Guard, persist, say};
use crate::{
    commands::token::issue,
    group::Interrupts,
    home::Home,
    session::{self, Intent, Session},
};

/// How long a wrapper repeats one request. It is half the time for which the bus remembers the request's id.
const PATIENCE: Duration = Duration::from_secs(300);
const FAREWELL: Duration = Duration::from_secs(2);
/// What a wrapper sets for its command. A check gets none of them.
pub const VARIABLES: [&str; 10] = [
    "CREWBUS_TOKEN",
    "CREWBUS_SERVICE_CREDS",
    "CREWBUS_AGENT",
    "CREWBUS_RUN",
    "CREWBUS_FENCE",
    "CREWBUS_FENCE_FOR",
    "CREWBUS_TASK_ID",
    "CREWBUS_TASK_TITLE",
    "CREWBUS_ATTEMPT",
    "CREWBUS_URL",
];

/// Why a wrapper must stop what it is doing.
pub enum Stop {
    Signal(Signal),
    /// The bus no longer accepts this run.
    Refused(Refusal),
}

pub struct Presence {
    pub client: Client,
    pub pace: Pace,
    pub token: Token,
    pub guard: Guard,
    endpoint: Endpoint,
    pub run: RunId,
    reporter: Reporter,
    interrupts: Interrupts,
    /// Each ends only with a refusal.
    chores: JoinSet<Refusal>,
}

#[derive(Clone)]
struct Reporter {
    run: Run,
    busy: Arc<AtomicBool>,
    /// ASP's `health`, `activity` and `metrics`.
    condition: Arc<Mutex<Value>>,
}

impl Reporter {
    async fn report(&self) -> Result<(), Refusal> {
        let mut state = self.condition.lock().expect("no holder panics").clone();
        state["lifecycle"] = json!(if self.busy.load(Relaxed) { "busy" } else { "idle" });
        self.run.heartbeat(state).await
    }

    async fn heartbeat(self, every: Duration) -> Refusal {
        let mut is_away = false;
        loop {
            let next = Instant::now() + every;
            match self.report().await {
                Ok(_) if std::mem::take(&mut is_away) => say(self.run.client.me(), "the bus is back"),
                Ok(_) => {}
                Err(refusal) if !refusal.code.is_passing() => return refusal,
                Err(_) if !std::mem::replace(&mut is_away, true) => {
                    say(self.run.client.me(), "the bus is away; waiting for it")
                }
                Err(_) => {}
            }
            sleep_until(next).await;
        }
    }

    /// Renews the leases that the command takes for itself.
    async fn keep_leases(self, every: Duration) -> Refusal {
        loop {
            let next = Instant::now() + every;
            if self.busy.load(Relaxed) {
                _ = self.run.client.call(&Keep {}).await;
            }
            sleep_until(next).await;
        }
    }
}

/// The agent's own token: the one given, or else one that the Chief's issues once and the home keeps.
async fn credential(session: &Session, endpoint: &Endpoint, name: &Name, role: Option<Role>) -> Result<Token> {
    let given = session.token(Intent::Change)?;
    if given.name == *name && !name.is_chief() {
        return Ok(given);
    }
    let (home, chief) = (Home::find()?, Client::connect(endpoint, &given).await?);
    let refused = |refusal: Refusal| match refusal.code {
        Code::Forbidden => Code::Forbidden.because(format!(
            "the token is {0}'s, and cannot start {name}; use the name {0}, or {name}'s token",
            given.name
        )),
        _ => refusal,
    };
    if name.is_reserved() {
        return Err(Refusal::invalid("name", format!("{name} is reserved; give the agent a name of its own")).into());
    }
    if let Some(kept) = home.token(&given.workspace, name)
        && let Some(member) = chief.authenticate(&kept).await.map_err(refused)?
        && role.is_none_or(|role| member.roles.contains(&role))
    {
        return Ok(kept);
    }
    let members = chief.all(|cursor| crewbus_protocol::access::List { cursor }).await.map_err(refused)?;
    let roles =
        members.into_iter().filter(|member| member.name == *name).flat_map(|member| member.roles).chain(role).collect();
    let (token, _) = issue(&chief, name, roles, Vec::new()).await?;
    home.save_token(&token).map(|()| token)
}

impl Presence {
    /// `capabilities` tell others what this process is there for, and which tasks may go to it.
    pub async fn begin(
        session: &Session,
        name: &Name,
        role: Option<Role>,
        capabilities: &[&str],
        pace: Pace,
    ) -> Result<Self> {
        let endpoint = session::endpoint()?;
        let token = credential(session, &endpoint, name, role).await?;
        let own = Run::new(Client::connect(&endpoint, &token).await?);
        let (run, client) = (own.id().clone(), own.client.clone());
        let (interrupts, guard) = (Interrupts::listen()?, Guard::start(&endpoint, &token, &run)?);
        own.begin(pace.heartbeat, capabilities).await?;

        let condition = Arc::new(Mutex::new(json!({})));
        let reporter = Reporter { run: own.with_patience(pace.heartbeat), busy: Arc::default(), condition };
        let mut chores = JoinSet::new();
        chores.spawn(reporter.clone().heartbeat(pace.heartbeat));
        chores.spawn(reporter.clone().keep_leases(pace.heartbeat));
        Ok(Self {
            client: client.with_patience(PATIENCE),
            pace,
            token,
            guard,
            endpoint,
            run,
            reporter,
            interrupts,
            chores,
        })
    }

    /// Refuses an agent that is disabled or over a budget, and stops the run if a budget is spent later. It is for a
    /// command that holds no task, which the bus has no other way to stop.
    pub async fn keep_to_budget(&mut self) -> Result<(), Refusal> {
        let (client, show, every) = (self.client.clone(), Show { name: self.name().clone() }, self.pace.heartbeat);
        let spent = |agent: Agent| {
            agent.over_budget.map(|reason| Code::BudgetExceeded.because(format!("a budget is spent: {reason}")))
        };
        let agent = client.call(&show).await?.agent;
        agent.liveness.require_working(&show.name)?;
        spent(agent).map_or(Ok(()), Err)?;
        self.chores.spawn(async move {
            loop {
                tokio::time::sleep(every).await;
                if let Some(refusal) = client.call(&show).await.ok().and_then(|reply| spent(reply.agent)) {
                    return refusal;
                }
            }
        });
        Ok(())
    }

    pub fn name(&self) -> &Name {
        &self.token.name
    }

    pub fn say(&self, text: impl std::fmt::Display) {
        say(self.name(), text);
    }

    pub fn set_busy(&self, busy: bool) {
        self.reporter.busy.store(busy, Relaxed);
    }

    /// Reports these fields of a heartbeat, now and from now on.
    pub async fn declare(&self, fields: impl IntoIterator<Item = (&str, Value)>) {
        for (field, value) in fields {
            self.reporter.condition.lock().expect("no holder panics")[field] = value;
        }
        _ = self.reporter.report().await;
    }

    /// Set while the wrapper has work, for whoever cannot borrow this.
    pub fn busy_flag(&self) -> Arc<AtomicBool> {
        self.reporter.busy.clone()
    }

    /// Lets a command speak as this agent, in this run.
    pub fn equip(&self, command: &mut Command) {
        VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        command
            .envs(self.endpoint.variables())
            .env("CREWBUS_TOKEN", self.token.reveal())
            .env("CREWBUS_RUN", self.run.as_str());
        command.env("CREWBUS_AGENT", self.name().as_str()).env("CREWBUS_WORKSPACE", self.token.workspace.as_str());
        // A relative one would point elsewhere from a worktree.
        command.envs(Home::find().ok().map(|home| ("CREWBUS_HOME", home.path().to_owned())));
    }

    pub async fn stopped(&mut self) -> Stop {
        tokio::select! {
            signal = self.interrupts.next() => Stop::Signal(signal),
            Some(Ok(refusal)) = self.chores.join_next() => Stop::Refused(refusal),
        }
    }

    /// Runs `work`, unless the wrapper has to stop first.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            stop = self.stopped() => Err(stop),
            done = work => Ok(done),
        }
    }

    /// Repeats a request for as long as the bus is away, unless the wrapper has to stop first. It is for those that
    /// only read, or that a fence makes safe to repeat.
    pub async fn call<V: Verb>(&mut self, request: &V) -> Result<Result<V::Reply, Refusal>, Stop> {
        let client = self.client.clone();
        self.unless_stopped(persist(async || client.call(request).await)).await
    }

    /// Says goodbye, which frees all that the run still holds. If the bus is away, the countdowns do that instead.
    pub async fn end(mut self) {
        self.chores.shutdown().await;
        _ = self.reporter.run.with_patience(FAREWELL).end().await;
        self.guard.dismiss();
    }
}

impl Stop {
    /// A signal is a clean way to end.
    pub fn into_result(self) -> Result<()> {
        match self {
            Self::Signal(_) => Ok(()),
            Self::Refused(refusal) => Err(refusal.into()),
        }
    }
}
