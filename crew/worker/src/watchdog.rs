//! A small process that outlives a worker, a judge or `crewbus run`. If its parent is killed, it makes sure that the
//! parent's command has ended, and then deregisters the agent.
//!
//! Without it, the bus could not know that the command is gone, and would have to wait for its leases to expire.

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

/// What must have ended before the agent's leases are released.
///
/// The parent writes one of these as a line of JSON to the watchdog's input. Only the last line counts.
#[derive(Default, Serialize, Deserialize)]
pub(crate) enum Watched {
    #[default]
    Nothing,
    ProcessGroups(Vec<i32>),
    /// The root folder of a slot. A slot's processes end by themselves when their worker does.
    Slot(PathBuf),
    /// The agent has deregistered itself, so the watchdog has nothing to do.
    Dismissed,
}

/// The parent's handle on its watchdog process.
pub(crate) struct Watchdog {
    process: Child,
}

impl Watchdog {
    pub fn start(endpoint: &Endpoint, token: &Token, run: &RunId) -> Result<Self> {
        let process = Command::new(helper::crewbus_program()?)
            .arg("guard")
            .env_clear()
            .envs(endpoint.env_vars())
            .env("CREWBUS_TOKEN", token.reveal())
            .env("CREWBUS_RUN", run.as_str())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start the watchdog process")?;
        Ok(Self { process })
    }

    pub fn watch(&self, watched: &Watched) {
        if let Err(error) = self.send(watched) {
            tracing::warn!("the watchdog is out of reach, so if this process dies its leases must expire: {error:#}");
        }
    }

    fn send(&self, watched: &Watched) -> Result<()> {
        let mut input = self.process.stdin.as_ref().context("its input is closed")?;
        let line = serde_json::to_string(watched)? + "\n";
        Ok(input.write_all(line.as_bytes())?)
    }

    /// Tells the watchdog to exit without doing anything, and waits for it.
    pub fn dismiss(mut self) {
        // If this fails, the watchdog has exited already.
        _ = self.send(&Watched::Dismissed);
        // The wait closes its input and reaps it. Its exit status tells us nothing.
        _ = self.process.wait();
    }
}

/// The body of the watchdog process. It waits for the end of its input, and connects to the bus only after that.
pub async fn run(connect: impl AsyncFnOnce() -> Result<Client>) -> Result<()> {
    let last_line = std::io::stdin().lines().map_while(Result::ok).last().unwrap_or_default();
    match serde_json::from_str(&last_line).unwrap_or_default() {
        Watched::Dismissed => return Ok(()),
        Watched::Nothing => {}
        Watched::Slot(root) => SlotPaths { root }.wait_until_idle().await?,
        Watched::ProcessGroups(groups) => {
            for group in groups.into_iter().filter(|id| *id > 1) {
                // This usually fails, because the group's leader has killed the group already unless it is frozen.
                _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
            }
        }
    }

    let client = connect().await?;
    let run = client.run_id().context("the watchdog was started without CREWBUS_RUN")?.clone();
    let deregister = Run::resume(client.clone(), run).next_event(EventType::Deregister, json!({}));
    client.call(&AspEvent { reason: Some("wrapper-died".to_owned()), ..deregister }).await?;
    Ok(())
}
