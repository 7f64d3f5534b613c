//! `crewbus restore`: fills an empty home, or an empty broker, from a backup.

use std::path::PathBuf;

use anyhow::Result;
use crewbus_server::ledger;

use super::{describe_file, print_progress};
use crate::{logging::start_logging, session::Session};

#[derive(clap::Args)]
#[command(after_help = "It fills an empty CREWBUS_HOME, in which no bus is running. With CREWBUS_SERVICE_CREDS it \
                        fills the broker at CREWBUS_URL instead, which must have no services running and none of the \
                        file's workspaces.")]
pub struct Args {
    /// A file from `crewbus backup`
    file: PathBuf,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    start_logging();
    let summary = ledger::restore(&args.file, print_progress).await?;
    session.show(&summary, |summary| describe_file("Restored", summary))
}
