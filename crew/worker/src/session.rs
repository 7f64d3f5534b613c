//! One run of an agent on the bus, from its `register` to its `deregister`.

use std::{
    ffi::OsString,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use chrono::SecondsFormat;
use crewbus_exec::Interrupts;
use crewbus_harness::Usage;
use crewbus_local::{home::Home, tokens};
use crewbus_nats::{Client, Endpoint, Run};
use crewbus_protocol::{
    Code, Name, Refusal, Role, RunId, Timestamp, Verb,
    lease::Keep,
    registry::{Agent, Show},
    status::LAST_ACTIVITY,
    token::Token,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use crate::{log, retry_transient, watchdog::Watchdog};

/// How long one request is repeated. It is half the time for which the bus remembers the request's id.
const TIMEOUT: Duration = Duration::from_secs(300);
const DEREGISTER_TIMEOUT: Duration = Duration::from_secs(2);
pub const HEALTHY: &str = "healthy";

/// The bus, and the token of whoever starts the agent: its own, or the Chief's.
pub struct Connection {
    pub endpoint: Endpoint,
    pub token: Token,
}

#[derive(Clone, Copy)]
pub struct HeartbeatOptions {
    /// How often to report and renew.
    pub interval: Duration,
}

impl HeartbeatOptions {
    /// A few heartbeats, since a holder that goes silent is waited out before its lease is granted again.
    pub(crate) fn ttl(self) -> Duration {
        (self.interval * 4).max(Duration::from_secs(2))
    }
}

/// Why an agent must stop what it is doing.
pub enum Stop {
    Signal(Signal),
    /// The bus no longer accepts this run.
    Refused(Refusal),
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

/// What each heartbeat says.
#[derive(Default)]
pub struct Condition {
    pub is_busy: bool,
    /// ASP's word for it.
    pub health: Option<&'static str>,
    /// What it is waiting for, or what is wrong.
    pub activity: Option<String>,
    /// What its harness has used in this run.
    pub usage: Usage,
    /// When its command last wrote output, changed a file or used the processor.
    last_activity: Option<Timestamp>,
    progress: u64,
}

impl Condition {
    pub fn note_activity(&mut self, at: Timestamp) {
        self.last_activity = Some(at);
        self.progress += 1;
    }

    fn to_asp(&self) -> Value {
        let mut state = json!({ "lifecycle": if self.is_busy { "busy" } else { "idle" }, "metrics": {} });
        if let Some(at) = self.last_activity.filter(|_| self.is_busy) {
            let at = at.to_rfc3339_opts(SecondsFormat::Secs, true);
            state["activity"] = json!(format!("last active at {at}"));
            state["metrics"][LAST_ACTIVITY] = json!(at);
            state["progressSeq"] = json!(self.progress);
        }
        if let Some(activity) = &self.activity {
            state["activity"] = json!(activity);
        }
        if let Some(health) = self.health {
            state["health"] = json!(health);
        }
        if !self.usage.is_unknown() {
            state["metrics"]["tokensIn"] = json!(self.usage.input_tokens);
            state["metrics"]["tokensOut"] = json!(self.usage.output_tokens);
        }
        if let Some(cost) = self.usage.cost_usd {
            state["metrics"]["costUsd"] = json!(cost);
        }
        state
    }
}

/// Sends the heartbeats. Clones share one condition.
#[derive(Clone)]
pub struct Reporter {
    run: Run,
    condition: Arc<Mutex<Condition>>,
}

impl Reporter {
    /// Changes what the next heartbeat says.
    pub fn update<T>(&self, change: impl FnOnce(&mut Condition) -> T) -> T {
        change(&mut self.condition.lock().expect("no holder panics"))
    }

    /// Changes it, and sends one now.
    pub async fn declare(&self, change: impl FnOnce(&mut Condition)) {
        self.update(change);
        // The next heartbeat says the same.
        _ = self.report().await;
    }

    /// Declares a health, with what that is down to, unless it is the one that the bus has already.
    pub async fn declare_health(&self, health: &'static str, activity: Option<String>) {
        if self.update(|condition| condition.health.unwrap_or(HEALTHY) != health || condition.activity != activity) {
            self.declare(|condition| {
                condition.health = Some(health);
                condition.activity = activity;
            })
            .await;
        }
    }

    async fn report(&self) -> Result<(), Refusal> {
        self.run.heartbeat(self.update(|condition| condition.to_asp())).await
    }

    async fn heartbeat(self, every: Duration) -> Refusal {
        let mut was_away = false;
        loop {
            let next = Instant::now() + every;
            let is_away = match self.report().await {
                Ok(()) => false,
                Err(refusal) if refusal.code.is_transient() => true,
                Err(refusal) => return refusal,
            };
            if is_away != was_away {
                log(self.run.client.me(), if is_away { "the bus is away; waiting for it" } else { "the bus is back" });
            }
            was_away = is_away;
            sleep_until(next).await;
        }
    }

    /// Renews the leases that the command takes for itself.
    async fn keep_leases(self, every: Duration) -> Refusal {
        loop {
            let next = Instant::now() + every;
            if self.update(|condition| condition.is_busy) {
                // The heartbeat notices a bus that is away, or that refuses this run.
                _ = self.run.client.call(&Keep {}).await;
            }
            sleep_until(next).await;
        }
    }
}

pub struct AgentSession {
    pub client: Client,
    pub heartbeat: HeartbeatOptions,
    pub token: Token,
    pub endpoint: Endpoint,
    pub run: RunId,
    pub reporter: Reporter,
    pub watchdog: Watchdog,
    interrupts: Interrupts,
    /// Each ends only with a refusal.
    background: JoinSet<Refusal>,
}

impl AgentSession {
    /// `capabilities` tell others what this process is there for, and which tasks may go to it.
    pub async fn begin(
        connection: &Connection,
        name: &Name,
        role: Option<Role>,
        capabilities: &[&str],
        heartbeat: HeartbeatOptions,
    ) -> Result<Self> {
        let endpoint = connection.endpoint.clone();
        let token = tokens::for_agent(&endpoint, &connection.token, name, role).await?;
        let run = Run::new(Client::connect(&endpoint, &token).await?);
        let interrupts = Interrupts::listen()?;
        let watchdog = Watchdog::start(&endpoint, &token, run.id())?;
        run.begin(heartbeat.interval, capabilities).await?;

        let reporter = Reporter { run: run.clone().with_patience(heartbeat.interval), condition: Arc::default() };
        let mut background = JoinSet::new();
        background.spawn(reporter.clone().heartbeat(heartbeat.interval));
        background.spawn(reporter.clone().keep_leases(heartbeat.interval));
        Ok(Self {
            client: run.client.clone().with_patience(TIMEOUT),
            heartbeat,
            token,
            endpoint,
            run: run.id().clone(),
            reporter,
            watchdog,
            interrupts,
            background,
        })
    }

    /// Refuses an agent that is disabled or over a budget, and stops the run if a budget is spent later. It is for a
    /// command that holds no task, which the bus has no other way to stop.
    pub async fn keep_to_budget(&mut self) -> Result<(), Refusal> {
        let client = self.client.clone();
        let show = Show { name: self.name().clone() };
        let every = self.heartbeat.interval;
        let spent = |agent: Agent| {
            agent.over_budget.map(|reason| Code::BudgetExceeded.because(format!("a budget is spent: {reason}")))
        };
        let agent = client.call(&show).await?.agent;
        agent.liveness.require_working(&show.name)?;
        spent(agent).map_or(Ok(()), Err)?;
        self.background.spawn(async move {
            loop {
                sleep(every).await;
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

    pub fn log(&self, text: impl std::fmt::Display) {
        log(self.name(), text);
    }

    pub fn set_busy(&self, is_busy: bool) {
        self.reporter.update(|condition| {
            condition.is_busy = is_busy;
            condition.last_activity = None;
        });
    }

    /// The variables that let a command speak as this agent, in this run. `home` is the one that it can read.
    pub fn variables(&self, home: &Home) -> Vec<(&'static str, OsString)> {
        let mut variables: Vec<_> = self.endpoint.variables().collect();
        variables.extend([
            ("CREWBUS_TOKEN", self.token.reveal().into()),
            ("CREWBUS_RUN", self.run.as_str().into()),
            ("CREWBUS_AGENT", self.name().as_str().into()),
            ("CREWBUS_WORKSPACE", self.token.workspace.as_str().into()),
            ("CREWBUS_HOME", home.path().into()),
        ]);
        variables
    }

    pub async fn stopped(&mut self) -> Stop {
        tokio::select! {
            signal = self.interrupts.next() => Stop::Signal(signal),
            Some(Ok(refusal)) = self.background.join_next() => Stop::Refused(refusal),
        }
    }

    /// Runs `work`, unless the agent has to stop first.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            stop = self.stopped() => Err(stop),
            done = work => Ok(done),
        }
    }

    /// Repeats a request for as long as the bus is away, unless the agent has to stop first. It is for those that
    /// only read, or that a fence makes safe to repeat.
    pub async fn call<V: Verb>(&mut self, request: &V) -> Answer<V::Reply> {
        let client = self.client.clone();
        match self.unless_stopped(retry_transient(async || client.call(request).await)).await {
            Ok(Ok(reply)) => Answer::Reply(reply),
            Ok(Err(refusal)) => Answer::Refused(refusal),
            Err(stop) => Answer::Stopped(stop),
        }
    }

    /// Says goodbye, which frees all that the run still holds.
    pub async fn end(mut self) {
        self.background.shutdown().await;
        // If the bus is away, the countdowns free it instead.
        _ = self.reporter.run.with_patience(DEREGISTER_TIMEOUT).end().await;
        self.watchdog.dismiss();
    }
}

pub enum Answer<T> {
    Reply(T),
    Refused(Refusal),
    Stopped(Stop),
}
