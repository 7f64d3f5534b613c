//! A small process that outlives its wrapper, to stop the command and tell the bus.
//!
//! Without it a killed wrapper's rights would be waited out, since the bus could not know that the command is gone.

use std::{
    io::Write,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use crewbus_nats::{Endpoint, Run};
use crewbus_protocol::{
    RunId,
    asp::{AspEvent, EventType},
    token::Token,
};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::json;

use crate::{
    group::Group,
    session::{Intent, Session},
};

const DISMISSED: &str = "dismissed";

/// The wrapper's end. It writes a line for each process group that it starts, and an empty one when that is gone.
pub struct Guard(Child);

impl Guard {
    pub fn start(endpoint: &Endpoint, token: &Token, run: &RunId) -> Result<Self> {
        let mut guard = Command::new(std::env::current_exe()?);
        guard
            .arg("guard")
            .env_clear()
            .envs(endpoint.variables())
            .env("CREWBUS_TOKEN", token.reveal())
            .env("CREWBUS_RUN", run.as_str());
        guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self(guard.spawn().context("cannot start the guard process")?))
    }

    fn tell(&self, line: &str) {
        _ = self.0.stdin.as_ref().map(|mut pipe| pipe.write_all(format!("{line}\n").as_bytes()));
    }

    pub fn watch(&self, group: Option<&Group>) {
        self.tell(&group.into_iter().flat_map(Group::ids).map(|id| format!("{id} ")).collect::<String>());
    }

    pub fn dismiss(mut self) {
        self.tell(DISMISSED);
        _ = self.0.wait();
    }
}

/// The guard's end.
pub async fn run(session: &Session) -> Result<()> {
    let last = std::io::stdin().lines().map_while(Result::ok).last().unwrap_or_default();
    if last == DISMISSED {
        return Ok(());
    }
    // The group's own leader does this too, unless it is frozen.
    for group in last.split(' ').filter_map(|id| id.parse().ok()).filter(|id| *id > 1) {
        _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    }
    let client = session.connect(Intent::Change).await?;
    let run = client.run().context("the wrapper names its run")?.clone();
    let farewell = Run::resume(client.clone(), run).event(EventType::Deregister, json!({}));
    client.call(&AspEvent { reason: Some("wrapper-died".to_owned()), ..farewell }).await?;
    Ok(())
}
