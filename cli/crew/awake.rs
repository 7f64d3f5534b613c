//! Keeps the machine from sleeping while the crew has work.

use std::{convert::Infallible, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use crewbus_nats::Client;
use crewbus_protocol::{Repository, delegation::Watch};
use tokio::process::{Child, Command};

use super::supervisor::say;
use crate::group::Group;

const GLANCE: Duration = Duration::from_secs(1);
const INHIBITOR: &[&str] = if cfg!(target_os = "macos") {
    &["caffeinate", "-i", "-s"]
} else {
    &["systemd-inhibit", "--what=idle:sleep", "--who=crewbus", "--why=The crew has work", "sleep", "infinity"]
};

/// What holds sleep off for as long as it runs.
pub fn command() -> Result<Command> {
    let missing = || format!("there is no {} here, so nothing keeps this machine awake", INHIBITOR[0]);
    let mut command = Command::new(which::which(INHIBITOR[0]).ok().with_context(missing)?);
    command.args(&INHIBITOR[1..]).stdin(Stdio::null()).stdout(Stdio::null());
    Ok(command)
}

fn inhibit() -> Result<(Child, Group)> {
    let (command, mut group) = (command()?, Group::new()?);
    Ok((group.spawn(command)?, group))
}

/// While the bus is away, things stay as they are.
pub async fn keep(client: &Client, repository: Repository) -> Infallible {
    let (watch, mut inhibitor) = (Watch { repository: Some(repository), ..Watch::default() }, None);
    loop {
        match client.call(&watch).await.map(|board| board.is_idle()) {
            Ok(true) => inhibitor = None,
            Ok(false) => _ = inhibitor.get_or_insert_with(|| inhibit().inspect_err(|why| say(why)).ok()),
            Err(_) => {}
        }
        tokio::time::sleep(GLANCE).await;
    }
}
