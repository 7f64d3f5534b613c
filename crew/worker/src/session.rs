//! One run of an agent on the bus, from its `register` event to its `deregister` event.

use std::{ffi::OsString, fmt::Display, time::Duration};

use anyhow::Result;
use crewbus_exec::Interrupts;
use crewbus_local::{home::Home, tokens};
use crewbus_nats::{Client, Endpoint, Run, retry_transient};
use crewbus_protocol::{
    Code, Name, Refusal, Role, Verb,
    registry::{Agent, Show},
    token::Token,
};
use nix::sys::signal::Signal;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    heartbeat::{HeartbeatOptions, StatusReporter},
    log,
    watchdog::Watchdog,
};

/// How long one request is resent. It is half of the time for which the bus remembers the request's id.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
/// The timeout for the requests of an agent that is exiting, or that can do without the reply.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

/// How to reach the bus.
pub struct ConnectOptions {
    pub endpoint: Endpoint,
    /// The token of whoever starts the agent: the agent's own, or the Chief's.
    pub token: Token,
}

/// Why an agent must stop what it is doing.
pub enum Stop {
    Signal(Signal),
    /// The bus no longer accepts this run.
    Refused(Refusal),
}

impl Stop {
    /// A signal is a clean way to exit, and a refusal is an error.
    pub fn into_result(self) -> Result<()> {
        match self {
            Self::Signal(_) => Ok(()),
            Self::Refused(refusal) => Err(refusal.into()),
        }
    }
}

/// How [`AgentSession::call`] ended.
pub enum CallOutcome<T> {
    Replied(T),
    Refused(Refusal),
    Stopped(Stop),
}

/// One run of a worker, a judge or a `run` command, as a registered agent. It is not a harness's session.
///
/// It sends heartbeats in the background until it ends.
pub struct AgentSession {
    pub client: Client,
    pub heartbeat: HeartbeatOptions,
    pub token: Token,
    pub endpoint: Endpoint,
    pub run: Run,
    pub reporter: StatusReporter,
    pub watchdog: Watchdog,
    interrupts: Interrupts,
    /// Each of these tasks ends only with a refusal, which stops the agent.
    background_tasks: JoinSet<Refusal>,
}

impl AgentSession {
    /// Registers the agent. `capabilities` tell others what this process is for, and which tasks may go to it.
    pub async fn begin(
        connect_options: &ConnectOptions,
        name: &Name,
        role: Option<Role>,
        capabilities: &[&str],
        heartbeat: HeartbeatOptions,
    ) -> Result<Self> {
        Self::begin_with_stall_limit(connect_options, name, role, capabilities, heartbeat, None).await
    }

    /// Like [`Self::begin`]. With `stall_after`, the bus shows the agent as stalled if it makes no progress for that long.
    pub async fn begin_with_stall_limit(
        connect_options: &ConnectOptions,
        name: &Name,
        role: Option<Role>,
        capabilities: &[&str],
        heartbeat: HeartbeatOptions,
        stall_after: Option<Duration>,
    ) -> Result<Self> {
        let endpoint = connect_options.endpoint.clone();
        let token = tokens::for_agent(&endpoint, &connect_options.token, name, role).await?;
        let run = Run::new(Client::connect(&endpoint, &token).await?);
        let interrupts = Interrupts::listen()?;
        let watchdog = Watchdog::start(&endpoint, &token, run.id())?;
        run.begin_with_stall_limit(heartbeat.interval, capabilities, stall_after).await?;

        let reporter = StatusReporter::new(run.clone().with_timeout(heartbeat.interval));
        let mut background_tasks = JoinSet::new();
        background_tasks.spawn(reporter.clone().send_heartbeats(heartbeat.interval));
        background_tasks.spawn(reporter.clone().renew_command_leases(heartbeat.interval));

        let client = run.client.clone().with_timeout(REQUEST_TIMEOUT);
        Ok(Self { client, heartbeat, token, endpoint, run, reporter, watchdog, interrupts, background_tasks })
    }

    /// Refuses an agent that is disabled or over a budget, and stops the run if a budget is spent later.
    ///
    /// This is for a command that holds no task, because the bus has no other way to stop such a command.
    pub async fn enforce_budget(&mut self) -> Result<(), Refusal> {
        let client = self.client.clone();
        let show = Show { name: self.name().clone() };
        let agent = client.call(&show).await?.agent;
        agent.liveness.require_working(&show.name)?;
        if let Some(refusal) = budget_refusal(agent) {
            return Err(refusal);
        }
        self.background_tasks.spawn(wait_until_over_budget(client, show, self.heartbeat.interval));
        Ok(())
    }

    pub fn name(&self) -> &Name {
        &self.token.name
    }

    pub fn log(&self, text: impl Display) {
        log::info(self.name(), text);
    }

    pub fn warn(&self, text: impl Display) {
        log::warn(self.name(), text);
    }

    pub fn set_busy(&self, is_busy: bool) {
        self.reporter.with_status(|status| {
            status.is_busy = is_busy;
            status.last_activity = None;
        });
    }

    /// A client for when the agent is exiting, or can do without the reply.
    pub fn short_timeout_client(&self) -> Client {
        self.client.clone().with_timeout(SHORT_TIMEOUT)
    }

    /// The environment variables that let a command act as this agent, in this run. The command must be able to read
    /// `home`.
    pub fn environment(&self, home: &Home) -> Vec<(&'static str, OsString)> {
        let mut variables: Vec<_> = self.endpoint.env_vars().collect();
        variables.extend([
            ("CREWBUS_TOKEN", self.token.reveal().into()),
            ("CREWBUS_RUN", self.run.id().as_str().into()),
            ("CREWBUS_AGENT", self.name().as_str().into()),
            ("CREWBUS_WORKSPACE", self.token.workspace.as_str().into()),
            ("CREWBUS_HOME", home.path().into()),
        ]);
        variables
    }

    /// Waits until the agent has to stop.
    pub async fn stopped(&mut self) -> Stop {
        tokio::select! {
            signal = self.interrupts.next() => Stop::Signal(signal),
            Some(Ok(refusal)) = self.background_tasks.join_next() => Stop::Refused(refusal),
        }
    }

    /// Runs `work` to its end, unless the agent has to stop first.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            stop = self.stopped() => Err(stop),
            output = work => Ok(output),
        }
    }

    /// Like [`call_with_retries`], but gives up when the agent has to stop.
    pub async fn call<V: Verb>(&mut self, request: &V) -> CallOutcome<V::Reply> {
        let client = self.client.clone();
        match self.unless_stopped(call_with_retries(&client, request)).await {
            Ok(Ok(reply)) => CallOutcome::Replied(reply),
            Ok(Err(refusal)) => CallOutcome::Refused(refusal),
            Err(stop) => CallOutcome::Stopped(stop),
        }
    }

    /// Deregisters the agent, which releases everything that the run still holds.
    pub async fn end(mut self) {
        self.background_tasks.shutdown().await;
        match self.run.clone().with_timeout(SHORT_TIMEOUT).end().await {
            Ok(_) => {}
            Err(refusal) if refusal.code.is_transient() => {
                self.warn(format!("it could not deregister, so its leases are left to expire: {refusal}"));
            }
            // The bus has already ended this run, and the caller reports why.
            Err(refusal) => log::debug(self.name(), format!("the bus refused to deregister it: {refusal}")),
        }
        self.watchdog.dismiss();
    }
}

/// Repeats a request for as long as the bus is unavailable. Use it only for requests that change nothing, or that a
/// fence makes safe to repeat.
pub async fn call_with_retries<V: Verb>(client: &Client, request: &V) -> Result<V::Reply, Refusal> {
    let activity = format!("[{}] a request to the {} service", client.me(), V::spec().service);
    retry_transient(&activity, || client.call(request)).await
}

fn budget_refusal(agent: Agent) -> Option<Refusal> {
    let reason = agent.over_budget?;
    Some(Code::BudgetExceeded.because(format!("a budget is spent: {reason}")))
}

async fn wait_until_over_budget(client: Client, show: Show, interval: Duration) -> Refusal {
    loop {
        sleep(interval).await;
        match client.call(&show).await {
            Ok(reply) => {
                if let Some(refusal) = budget_refusal(reply.agent) {
                    return refusal;
                }
            }
            Err(refusal) => log::warn(client.me(), format!("its budget could not be checked: {refusal}")),
        }
    }
}
