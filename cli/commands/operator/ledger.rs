//! `crewbus ledger`: verifies, exports and archives the ledger.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use crewbus_local::environment;
use crewbus_nats::LedgerStream;
use crewbus_protocol::pluralize;
use crewbus_replica::chain::LedgerHead;
use crewbus_server::{ledger, workspace::existing_stream};

use super::{connect_as_operator, describe_file};
use crate::session::{Intent, Session};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the hash chains, and name the first record that is altered, missing or out of order
    Verify {
        /// A head that was printed earlier and kept elsewhere; the records up to it must be unchanged
        #[arg(long)]
        head: Option<LedgerHead>,
        /// Check a backup, an archive or an export instead of the running bus
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Print the workspace's records as JSON lines; `crewbus log --json` prints only its events
    Export,
    /// Move the workspace's past records out of the broker and into a file
    Archive {
        /// The file to write, which must not exist yet
        file: PathBuf,
    },
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Verify { head, file: Some(file) } => {
            let summary = ledger::verify_file(&file, head)?;
            session.show(&summary, |summary| describe_file("Verified", summary))
        }
        Command::Verify { head, file: None } => verify_running_bus(head, session).await,
        Command::Export => {
            let stream = current_stream(session, Intent::Read).await?;
            ledger::export(&stream, &mut std::io::stdout()).await
        }
        Command::Archive { file } => archive(&file, session).await,
    }
}

async fn verify_running_bus(expected_head: Option<LedgerHead>, session: &Session) -> Result<()> {
    let stream = current_stream(session, Intent::Read).await?;
    let summary = ledger::verify_stream(&stream, expected_head).await?;
    session.show(&summary, |summary| {
        format!("Verified {}. The head is {}", pluralize(summary.records as usize, "record"), summary.head)
    })
}

async fn archive(file: &Path, session: &Session) -> Result<()> {
    ensure!(!file.exists(), "{} exists, and may be the only copy of older records; choose a new name", file.display());

    let stream = current_stream(session, Intent::Change).await?;
    let summary = ledger::archive(&stream, file).await?;
    session.show(&summary, |summary| {
        let records = pluralize(summary.records as usize, "record");
        format!("Archived {records} in {}, up to the head {}", file.display(), summary.head)
    })
}

async fn current_stream(session: &Session, intent: Intent) -> Result<LedgerStream> {
    let connections = connect_as_operator(session, intent).await?;
    existing_stream(&connections, &environment::workspace()?).await
}
