//! Keeps the machine from sleeping while the crew has work.

use std::{convert::Infallible, process::Stdio, time::Duration};

use anyhow::Result;
use crewbus_exec::ProcessGroup;
use crewbus_nats::Client;
use crewbus_protocol::{Repository, delegation::Watch};
use tokio::process::Child;

use super::log;

const PAUSE: Duration = Duration::from_millis(500);
/// Pausing an agent can make the crew idle and leave the board's version alone, so it is asked for again after this.
const RECHECK: Duration = Duration::from_secs(30);
/// It holds sleep off for as long as the command that follows it runs.
const INHIBITOR: &[&str] = if cfg!(target_os = "macos") {
    &["caffeinate", "-i", "-s"]
} else {
    &["systemd-inhibit", "--what=idle:sleep", "--who=crewbus", "--why=The crew has work"]
};

fn during(words: &[&str]) -> std::process::Command {
    let mut command = std::process::Command::new(INHIBITOR[0]);
    command.args(&INHIBITOR[1..]).args(words).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Why this machine cannot be kept awake, if it cannot.
pub fn obstacle() -> Option<String> {
    let why = match during(&["true"]).output() {
        Ok(output) if output.status.success() => return None,
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Some(format!("nothing keeps this machine awake, since {} does not work here: {why}", INHIBITOR[0]))
}

fn inhibit() -> Result<(Child, ProcessGroup)> {
    let mut group = ProcessGroup::new()?;
    let mut command = during(&["sleep", &i32::MAX.to_string()]);
    // If it does not work, `start` has said so. It would say so again in the log each time that there is work.
    command.stderr(Stdio::null());
    Ok((group.spawn(command.into())?, group))
}

/// While the bus is away, things stay as they are.
pub async fn keep(client: &Client, repository: Repository) -> Infallible {
    let mut watch = Watch { repository: Some(repository), ..Watch::default() };
    let mut inhibitor = None;
    loop {
        let board = client.wait(&watch, RECHECK).await.inspect(|board| watch.version = Some(board.version));
        match board.map(|board| board.is_idle()) {
            Ok(true) => inhibitor = None,
            Ok(false) => _ = inhibitor.get_or_insert_with(|| inhibit().inspect_err(|why| log(why)).ok()),
            Err(_) => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
}
