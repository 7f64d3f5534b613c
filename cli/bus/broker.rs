//! The nats-server that `up` runs.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use super::config;
use crate::group::Group;

const POLL: Duration = Duration::from_millis(10);

pub struct Broker {
    group: Group,
    child: Child,
    pub port: u16,
    log: PathBuf,
}

impl Broker {
    /// The broker inherits `lock`, so a new `up` cannot open the store until the old broker is really gone.
    pub async fn start(program: &Path, directory: &Path, port: u16, lock: &File) -> Result<Self> {
        let config = config::write(directory, port)?;
        let log = directory.join("nats.log");
        _ = fs::rename(&log, directory.join("nats.previous.log"));
        let stale = fs::read_dir(directory)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some("ports".as_ref()));
        stale.for_each(|path| _ = fs::remove_file(path));

        let (group, output) = (Group::new()?, File::create(&log)?);
        let mut command = Command::new(program);
        command.arg("-c").arg(config).stdin(lock.try_clone()?).stdout(output.try_clone()?).stderr(output);
        let mut broker = Self { child: group.spawn(command)?, group, port, log };
        loop {
            if let Some(status) = broker.child.try_wait()? {
                bail!("nats-server did not start: {}", broker.last_words(status));
            }
            if let Some(port) = listening_port(directory) {
                return Ok(Self { port, ..broker });
            }
            sleep(POLL).await;
        }
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Waits for it to exit, and says how it did.
    pub async fn exited(&mut self) -> Result<String> {
        let status = self.child.wait().await.context("lost track of nats-server")?;
        Ok(self.last_words(status))
    }

    fn last_words(&self, status: ExitStatus) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        format!("{status}; {} ends: {}", self.log.display(), log.lines().last().unwrap_or_default())
    }

    pub async fn stop(mut self) -> Result<()> {
        self.group.stop(&mut self.child, Signal::SIGINT).await.map(drop)
    }
}

/// The broker writes a file of its addresses once it listens.
fn listening_port(directory: &Path) -> Option<u16> {
    let file = fs::read_dir(directory)
        .ok()?
        .flatten()
        .map(|entry| entry.path())
        .find(|path| path.extension() == Some("ports".as_ref()))?;
    serde_json::from_slice::<Value>(&fs::read(file).ok()?).ok()?["nats"][0].as_str()?.rsplit(':').next()?.parse().ok()
}
