//! The agent's side. A wrapper heartbeats, renews and releases, so that nothing rests on a model remembering to.

mod answer;
mod attempt;
mod brief;
pub mod capture;
mod growth;
pub mod guard;
mod headless;
mod idle;
pub mod judge;
mod keeper;
mod presence;
pub mod run;
mod supervise;
pub mod work;

use std::{ffi::OsString, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use crewbus_protocol::{Name, Refusal};
use tokio::{process::Command, signal::unix};

pub use self::{brief::as_file, presence::VARIABLES, supervise::run_for};
use crate::{
    input,
    output::{DIM, line, note, paint},
};

/// As long as a wait can be. Those who want longer ask again.
const LONG_WAIT: Duration = Duration::from_secs(24 * 3_600);

#[derive(Clone, Copy, clap::Args)]
pub struct Pace {
    /// How often to report and renew; a right lasts four of these
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = heartbeat)]
    pub heartbeat: Duration,
}

fn heartbeat(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(300);
    Some(input::duration(text)?)
        .filter(|heartbeat| allowed.contains(heartbeat))
        .ok_or_else(|| "choose between 100ms and 5m".to_owned())
}

impl Pace {
    /// A few heartbeats, since a holder that goes silent is waited out before its right is granted again.
    fn ttl(self) -> Duration {
        (self.heartbeat * 4).max(Duration::from_secs(2))
    }
}

/// The user's command, found now so that a typing mistake costs no attempt and a worktree changes nothing.
pub struct Program(Vec<OsString>);

impl Program {
    pub fn find(mut words: Vec<OsString>) -> Result<Self> {
        let found = which::which(&words[0])
            .ok()
            .with_context(|| format!("{} is not a program that can be run", words[0].display()))?;
        words[0] = std::path::absolute(found)?.into();
        Ok(Self(words))
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).stdin(Stdio::null());
    command
}

/// SIGUSR1 asks a worker or a judge to finish what it has, and then exit.
pub fn drain_signal() -> std::io::Result<unix::Signal> {
    unix::signal(unix::SignalKind::user_defined1())
}

fn say(name: &Name, text: impl std::fmt::Display) {
    note(format!("{} {}", paint(DIM, format!("[{name}]")), line(text)));
}

/// Repeats a call for as long as the bus is away. It is for requests that do no harm twice.
async fn persist<T>(call: impl AsyncFn() -> Result<T, Refusal>) -> Result<T, Refusal> {
    loop {
        match call().await {
            Err(refusal) if refusal.code.is_passing() => {}
            answer => return answer,
        }
    }
}
