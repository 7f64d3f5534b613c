//! The broker, `nats-server`: finding or downloading the program, configuring it, and keeping it running.

pub(crate) mod config;
pub mod deployment;
mod download;
pub mod install;
pub(crate) mod local;
pub(crate) mod process;
pub mod program;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use crewbus_exec::Interrupts;
use crewbus_local::input::read_text;
use crewbus_protocol::limits::MIB;
use futures_util::{FutureExt, future::LocalBoxFuture};
use serde_json::Value;

use self::process::{Broker, LaunchOptions};

/// Takes a sentence for the user about finding the program, such as that a download has begun.
pub type ReportProgress = fn(&str);

/// Runs one broker from a file that [`deployment`] wrote, and keeps it running until the process is interrupted.
pub fn run(config_file: PathBuf, report_progress: ReportProgress) -> LocalBoxFuture<'static, Result<()>> {
    async move {
        let store = store_directory_in(&config_file)?;
        let program = install::find_or_download(report_progress).await?;
        let launch = LaunchOptions { program, config_file, store, log_file: None, lock: None, threads: None };

        let mut interrupts = Interrupts::listen()?;
        let mut broker = Broker::start(&launch).await?;
        let result = tokio::select! {
            _ = interrupts.next() => Ok(()),
            result = broker.keep_alive(&launch) => result,
        };
        broker.stop().await?;
        result
    }
    .boxed_local()
}

/// Reads the store's directory from a configuration. Ours are JSON, which other NATS configurations usually are not.
fn store_directory_in(config_file: &Path) -> Result<PathBuf> {
    let text = read_text(config_file, MIB)?;
    let config: Value = serde_json::from_str(&text).unwrap_or_default();
    let store = config["jetstream"]["store_dir"].as_str().with_context(|| {
        format!("{} is not from `crewbus broker-config`; give it to nats-server itself", config_file.display())
    })?;
    Ok(PathBuf::from(store))
}
