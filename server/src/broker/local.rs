//! The broker that belongs to a home. `up` and `restore` start it, and only one of them may do so at a time.

use std::{
    fs::File,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use crewbus_local::{
    files::try_lock,
    home::{Home, UP_LOCK},
    on_demand,
};
use serde_json::Value;
use tokio::time::sleep;

use super::{ReportProgress, config, install, process::LaunchOptions};
use crate::settings::{broker_directory, threads_per_process};

/// When an `up` is killed, its broker holds the lock for a moment longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Takes the lock that allows one broker in the home. It fails if a bus is running there.
pub async fn lock_home(home: &Home) -> Result<File> {
    let started = Instant::now();
    while started.elapsed() < LOCK_TIMEOUT {
        if let Some(lock) = try_lock(&home.join(UP_LOCK))? {
            return Ok(lock);
        }
        sleep(LOCK_POLL_INTERVAL).await;
    }

    let location = home.address().map(|address| format!(" at {}", address.nats_url)).unwrap_or_default();
    if on_demand::is_running(home) {
        bail!(
            "a bus that was started on demand is already running{location}; use that one, or end it with `crewbus stop`"
        );
    }
    bail!(
        "a bus is already running{location} with the home {}; use that one, or set CREWBUS_HOME to another directory",
        home.path().display()
    )
}

/// Finds the program, saves `config` in the home, and returns how to start the broker. `lock` is from [`lock_home`].
pub async fn prepare_launch(
    config: &Value,
    home: &Home,
    lock: File,
    report_progress: ReportProgress,
) -> Result<LaunchOptions> {
    let program = install::find_or_download(report_progress).await?;
    let directory = broker_directory(home);
    let config_file = directory.join("nats.conf");
    config::save(&config_file, config)?;

    Ok(LaunchOptions {
        program,
        config_file,
        log_file: Some(directory.join("nats.log")),
        store: directory,
        lock: Some(lock),
        threads: Some(threads_per_process()),
    })
}
