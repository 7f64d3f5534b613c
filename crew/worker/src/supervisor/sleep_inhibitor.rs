//! Keeps the machine from sleeping while the crew has work.

use std::{
    convert::Infallible,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::Result;
use crewbus_exec::ProcessGroup;
use crewbus_nats::{Client, retry_transient};
use crewbus_protocol::{Repository, delegation::WatchBoard};
use tokio::{process::Child, time::sleep};

use super::log_file::log;

/// The pause between two requests for the board.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long one request waits for the board to change. Pausing an agent can make the crew idle without changing it.
const BOARD_WAIT: Duration = Duration::from_secs(30);
/// A command that prevents sleep for as long as the command that follows it runs.
const INHIBIT_COMMAND: &[&str] = if cfg!(target_os = "macos") {
    &["caffeinate", "-i", "-s"]
} else {
    &["systemd-inhibit", "--what=idle:sleep", "--who=crewbus", "--why=The crew has work"]
};

/// Prevents sleep until it is dropped.
struct Inhibitor {
    _child: Child,
    _group: ProcessGroup,
}

impl Inhibitor {
    fn start() -> Result<Self> {
        let mut group = ProcessGroup::new()?;
        let mut command = inhibit_during(&["sleep", &i32::MAX.to_string()]);
        // If it does not work, `crewbus start` has said so. It would say so again in the log each time that there is
        // work.
        command.stderr(Stdio::null());
        let child = group.spawn(command.into())?;
        Ok(Self { _child: child, _group: group })
    }
}

fn inhibit_during(inner_command: &[&str]) -> Command {
    let mut command = Command::new(INHIBIT_COMMAND[0]);
    command.args(&INHIBIT_COMMAND[1..]).args(inner_command).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Says why this machine cannot be kept awake, or returns `None` if it can be.
pub fn unavailable_reason() -> Option<String> {
    let reason = match inhibit_during(&["true"]).output() {
        Ok(output) if output.status.success() => return None,
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Some(format!(
        "nothing keeps this machine awake, since {} does not work here (its error is {reason:?})",
        INHIBIT_COMMAND[0]
    ))
}

/// Prevents sleep whenever the crew is not idle. While the bus is unavailable, things stay as they are.
pub(super) async fn inhibit_while_busy(client: &Client, repository: Repository) -> Infallible {
    let mut request = WatchBoard { repository: Some(repository), ..WatchBoard::default() };
    let mut inhibitor = None;
    // If the inhibitor cannot be started, that is tried only once in each busy period.
    let mut was_idle = true;
    loop {
        match retry_transient("watching the tasks", || client.wait(&request, BOARD_WAIT)).await {
            Ok(board) => {
                request.version = Some(board.version);
                if board.is_idle() {
                    drop(inhibitor.take());
                } else if was_idle {
                    match Inhibitor::start() {
                        Ok(started) => inhibitor = Some(started),
                        Err(error) => log(error),
                    }
                }
                was_idle = board.is_idle();
            }
            // This is tried again twice a second, so a warning would flood the log.
            Err(refusal) => tracing::debug!("the tasks cannot be watched: {refusal}"),
        }
        sleep(POLL_INTERVAL).await;
    }
}
