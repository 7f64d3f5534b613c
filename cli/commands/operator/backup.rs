//! `crewbus backup`: saves every workspace's ledger to a file.

use std::path::PathBuf;

use anyhow::Result;
use crewbus_server::ledger;

use super::{connect_as_operator, describe_file};
use crate::session::{Intent, Session};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write
    file: PathBuf,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let connections = connect_as_operator(session, Intent::Read).await?;
    let summary = ledger::backup(&connections, &args.file).await?;
    session.show(&summary, |summary| describe_file("Saved", summary))
}
