//! `crewbus run`: runs one command as an agent, while holding leases for it.
//!
//! The command is the user's own, so it runs in their current directory and has no sandbox.

pub(crate) mod progress;

use std::{ffi::OsString, time::Duration};

use anyhow::{Result, bail};
use crewbus_exec::{AGENT_VARIABLES, ProcessGroup, TERMINAL_PROMPT_REASON, exit_code};
use crewbus_local::{home::Home, time::millis};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Name, Refusal, Resource,
    capability::RUN_CAPABILITY,
    lease::{Acquire, Renew},
};
use crewbus_repo::{Project, config::Config};
use nix::sys::signal::Signal;
use tokio::{process::Command, time::sleep};

use self::progress::ProgressWatcher;
use crate::{
    heartbeat::HeartbeatOptions,
    renewer::{LeaseAction, LeaseRenewer, POLL_INTERVAL},
    session::{AgentSession, ConnectOptions, Stop},
    watchdog::Watched,
};

/// A shell reports a command that a signal has ended as this plus the signal's number.
const SIGNAL_EXIT_CODE_BASE: u8 = 128;

pub struct Options {
    pub name: Name,
    pub leases: Vec<Resource>,
    /// How long to wait for the leases.
    pub lease_wait: Duration,
    pub heartbeat: HeartbeatOptions,
    pub command: Vec<OsString>,
}

/// Runs the command, and returns its exit code.
pub async fn run(options: Options, connect_options: &ConnectOptions) -> Result<u8> {
    let progress = ProgressWatcher::new(&options.name, current_settings().await);
    let mut session = AgentSession::begin_with_stall_limit(
        connect_options,
        &options.name,
        None,
        &[RUN_CAPABILITY],
        options.heartbeat,
        progress.stall_limit(),
    )
    .await?;
    let result = progress.watch(session.reporter.clone(), run_with_leases(options, &mut session)).await;
    session.end().await;
    result
}

/// The settings of the project that the current directory is in, or the defaults if it is in none.
async fn current_settings() -> Result<Config> {
    match Project::current().await? {
        Some(project) => project.draft_config(),
        None => Ok(Config::default()),
    }
}

async fn run_with_leases(options: Options, session: &mut AgentSession) -> Result<u8> {
    session.enforce_budget().await?;
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    for name in AGENT_VARIABLES {
        command.env_remove(name);
    }
    command.envs(session.environment(&Home::find()?));

    let mut renewer = None;
    if !options.leases.is_empty() {
        let client = session.client.clone();
        let fence = match session.unless_stopped(acquire(&options, &client)).await {
            Ok(acquired) => acquired?,
            Err(stop) => return exit_after_stop(stop),
        };
        let keys: Vec<_> = options.leases.iter().map(Resource::key).collect();
        command.env("CREWBUS_FENCE", fence.to_string());
        command.env("CREWBUS_FENCE_FOR", keys.join("\n"));

        let renewal = Renew { resources: options.leases, fence, ttl_ms: None };
        let mut started = LeaseRenewer::start(&client, renewal, options.heartbeat);
        match session.unless_stopped(started.wait_until_held()).await {
            Ok(Ok(())) => renewer = Some(started),
            Ok(Err(refusal)) => return exit_after_stop(Stop::Refused(refusal)),
            Err(stop) => return exit_after_stop(stop),
        }
    }

    session.set_busy(true);
    let result = supervise(command, renewer, session).await;
    session.watchdog.watch(&Watched::Nothing);
    result
}

async fn acquire(options: &Options, client: &Client) -> Result<Fence, Refusal> {
    let ttl = options.heartbeat.ttl();
    let request = Acquire { resources: options.leases.clone(), ttl_ms: millis(Some(ttl)), shared: false };
    let reply = match client.wait(&request, options.lease_wait).await {
        // The holder is an earlier run under this name. The bus has just told it to stop, so it will soon let go.
        Err(refusal) if refusal.code == Code::LeaseHeld && refusal.details["holder"] == client.me().as_str() => {
            client.wait(&request, 2 * ttl).await?
        }
        result => result?,
    };
    Ok(reply.lease.fence)
}

/// Starts the command and waits for it. However it ends, no process of its group is left running.
async fn supervise(command: Command, mut renewer: Option<LeaseRenewer>, session: &mut AgentSession) -> Result<u8> {
    let mut group = ProcessGroup::new()?;
    session.watchdog.watch(&watched_groups(&group));
    group.take_terminal();
    let mut child = group.spawn(command)?;
    session.watchdog.watch(&watched_groups(&group));

    let stop = loop {
        tokio::select! {
            status = child.wait() => return Ok(exit_code(status?)),
            stop = session.stopped() => break stop,
            () = sleep(POLL_INTERVAL) => {}
        }
        match renewer.as_mut().and_then(LeaseRenewer::required_action) {
            Some(LeaseAction::Kill(refusal)) => break Stop::Refused(refusal),
            Some(LeaseAction::Freeze) => group.signal(Signal::SIGSTOP),
            Some(LeaseAction::Resume) => group.signal(Signal::SIGCONT),
            None if !is_frozen(renewer.as_ref()) && group.is_stopped_for_terminal() => {
                group.stop(&mut child, Signal::SIGKILL).await?;
                bail!("the command {TERMINAL_PROMPT_REASON}; run it in the foreground");
            }
            None => {}
        }
    };

    // A command may clean up when it is asked to stop, but only while its leases are confirmed.
    let signal = match stop {
        Stop::Signal(signal) if !is_frozen(renewer.as_ref()) => signal,
        _ => Signal::SIGKILL,
    };
    group.stop(&mut child, signal).await?;
    exit_after_stop(stop)
}

fn is_frozen(renewer: Option<&LeaseRenewer>) -> bool {
    renewer.is_some_and(LeaseRenewer::is_frozen)
}

fn watched_groups(group: &ProcessGroup) -> Watched {
    Watched::ProcessGroups(group.ids().map(|id| id.as_raw()).collect())
}

fn exit_after_stop(stop: Stop) -> Result<u8> {
    match stop {
        Stop::Signal(signal) => Ok(SIGNAL_EXIT_CODE_BASE + signal as u8),
        Stop::Refused(refusal) => Err(anyhow::Error::new(refusal).context("the command was stopped")),
    }
}
