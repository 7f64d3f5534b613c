//! `crewbus run`: one command, as an agent, under leases. It is the user's own, and runs where they are, with no sandbox.

use std::{ffi::OsString, time::Duration};

use anyhow::{Result, bail};
use crewbus_exec::{AGENT_VARIABLES, ASKED_ON_TERMINAL, ProcessGroup, exit_code};
use crewbus_local::{home::Home, input::millis};
use crewbus_protocol::{
    Code, Fence, Name, Refusal, Resource,
    lease::{Acquire, Renew},
};
use nix::sys::signal::Signal;
use tokio::{process::Command, time::sleep};

use crate::{
    Connection, HeartbeatOptions,
    renewer::{LeaseRenewer, POLL_INTERVAL},
    session::{AgentSession, Stop},
    watchdog::Watched,
};

pub struct Options {
    pub name: Name,
    pub leases: Vec<Resource>,
    /// How long to wait for them.
    pub wait: Duration,
    pub heartbeat: HeartbeatOptions,
    pub command: Vec<OsString>,
}

/// Gives the command's exit code.
pub async fn run(options: Options, connection: &Connection) -> Result<u8> {
    let mut session = AgentSession::begin(connection, &options.name, None, &["run"], options.heartbeat).await?;
    let code = hold_and_run(options, &mut session).await;
    session.end().await;
    code
}

fn stopped(stop: Stop) -> Result<u8> {
    match stop {
        Stop::Signal(signal) => Ok(128 + signal as u8),
        Stop::Refused(refusal) => Err(anyhow::Error::new(refusal).context("the command was stopped")),
    }
}

async fn acquire(options: &Options, client: &crewbus_nats::Client) -> Result<Fence, Refusal> {
    let ttl = options.heartbeat.ttl();
    let acquire = Acquire { resources: options.leases.clone(), ttl_ms: millis(Some(ttl)), shared: false };
    let reply = match client.wait(&acquire, options.wait).await {
        // An earlier run under this name has just been told to stop, and will let go.
        Err(refusal) if refusal.code == Code::LeaseHeld && refusal.details["holder"] == client.me().as_str() => {
            client.wait(&acquire, 2 * ttl).await
        }
        answer => answer,
    };
    Ok(reply?.lease.fence)
}

async fn hold_and_run(options: Options, session: &mut AgentSession) -> Result<u8> {
    session.keep_to_budget().await?;
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    for name in AGENT_VARIABLES {
        command.env_remove(name);
    }
    command.envs(session.variables(&Home::find()?));
    let mut renewer = None;
    if !options.leases.is_empty() {
        let client = session.client.clone();
        let fence = match session.unless_stopped(acquire(&options, &client)).await {
            Ok(fence) => fence?,
            Err(stop) => return stopped(stop),
        };
        let keys: Vec<_> = options.leases.iter().map(Resource::key).collect();
        command.env("CREWBUS_FENCE", fence.to_string()).env("CREWBUS_FENCE_FOR", keys.join("\n"));
        let renewal = Renew { resources: options.leases, fence, ttl_ms: None };
        let renewer = renewer.insert(LeaseRenewer::start(&client, renewal, options.heartbeat));
        match session.unless_stopped(renewer.confirmed()).await {
            Ok(Ok(())) => {}
            Ok(Err(refusal)) => return stopped(Stop::Refused(refusal)),
            Err(stop) => return stopped(stop),
        }
    }
    session.set_busy(true);
    let code = supervise(command, renewer, session).await;
    session.watchdog.watch(&Watched::Nothing);
    code
}

/// However it ends, nothing of the command's process group is left running.
async fn supervise(command: Command, mut renewer: Option<LeaseRenewer>, session: &mut AgentSession) -> Result<u8> {
    let watched = |group: &ProcessGroup| Watched::ProcessGroups(group.ids().map(|id| id.as_raw()).collect());
    let mut group = ProcessGroup::new()?;
    session.watchdog.watch(&watched(&group));
    group.take_terminal();
    let mut child = group.spawn(command)?;
    session.watchdog.watch(&watched(&group));
    let stop = loop {
        tokio::select! {
            status = child.wait() => return Ok(exit_code(status?)),
            stop = session.stopped() => break stop,
            () = sleep(POLL_INTERVAL) => {}
        }
        match renewer.as_mut().map_or(Ok(None), LeaseRenewer::signal_due) {
            Err(refusal) => break Stop::Refused(refusal),
            Ok(Some(signal)) => group.signal(signal),
            Ok(None) if renewer.as_ref().is_some_and(LeaseRenewer::is_frozen) => {}
            Ok(None) if group.wants_terminal() => {
                group.stop(&mut child, Signal::SIGKILL).await?;
                bail!("the command {ASKED_ON_TERMINAL}; run it in the foreground");
            }
            Ok(None) => {}
        }
    };
    // A command may tidy up when asked to stop, but not once it has no right to write.
    let signal = match stop {
        Stop::Signal(signal) if !renewer.is_some_and(|renewer| renewer.is_frozen()) => signal,
        _ => Signal::SIGKILL,
    };
    group.stop(&mut child, signal).await?;
    stopped(stop)
}
