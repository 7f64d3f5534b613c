//! `crewbus broker`: runs one `nats-server`, and restarts it when it fails.

use std::path::PathBuf;

use anyhow::Result;

use super::print_progress;
use crate::logging::start_logging;

#[derive(clap::Args)]
pub struct Args {
    /// A file that `crewbus broker-config` wrote
    config: PathBuf,
}

pub async fn run(args: Args) -> Result<()> {
    start_logging();
    crewbus_server::broker::run(args.config, print_progress).await
}
