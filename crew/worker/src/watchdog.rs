//! A small process that outlives a worker, a judge or `run`, to see its command ended and tell the bus.
//!
//! Without it a killed worker's leases would be waited out, since the bus could not know that the command is gone.

use std::{
    io::Write,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use crewbus_exec::{SlotPaths, helper};
use crewbus_nats::{Client, Endpoint, Run};
use crewbus_protocol::{
    RunId,
    asp::{AspEvent, EventType},
    token::Token,
};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// What has to be ended before the agent's leases are freed. Each is a line to the watchdog, and the last one counts.
#[derive(Default, Serialize, Deserialize)]
pub(crate) enum Watched {
    #[default]
    Nothing,
    ProcessGroups(Vec<i32>),
    /// Its processes end by themselves when their worker does.
    Slot(PathBuf),
    /// The agent has said goodbye itself.
    Dismissed,
}

pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub fn start(endpoint: &Endpoint, token: &Token, run: &RunId) -> Result<Self> {
        let mut command = Command::new(helper::program()?);
        command.arg("guard").env_clear().envs(endpoint.variables());
        command.env("CREWBUS_TOKEN", token.reveal()).env("CREWBUS_RUN", run.as_str());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self(command.spawn().context("cannot start the watchdog process")?))
    }

    pub fn watch(&self, watched: &Watched) {
        if let (Some(mut pipe), Ok(line)) = (self.0.stdin.as_ref(), serde_json::to_string(watched)) {
            // Without a watchdog, the leases of a worker that dies run out by their countdowns.
            _ = pipe.write_all((line + "\n").as_bytes());
        }
    }

    pub fn dismiss(mut self) {
        self.watch(&Watched::Dismissed);
        // It has nothing to report.
        _ = self.0.wait();
    }
}

/// The watchdog's own side. It waits for the end of its input, and only then connects.
pub async fn run(connect: impl AsyncFnOnce() -> Result<Client>) -> Result<()> {
    let last = std::io::stdin().lines().map_while(Result::ok).last().unwrap_or_default();
    match serde_json::from_str(&last).unwrap_or_default() {
        Watched::Dismissed => return Ok(()),
        Watched::Nothing => {}
        Watched::Slot(root) => SlotPaths { root }.wait_until_idle().await?,
        Watched::ProcessGroups(groups) => {
            for group in groups.into_iter().filter(|id| *id > 1) {
                // The group's own leader has done this already, unless it is frozen.
                _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
            }
        }
    }
    let client = connect().await?;
    let run = client.run().context("the worker names its run")?.clone();
    let deregister = Run::resume(client.clone(), run).event(EventType::Deregister, json!({}));
    client.call(&AspEvent { reason: Some("wrapper-died".to_owned()), ..deregister }).await?;
    Ok(())
}
