//! `crewbus ledger`: verify, export and archive.

use std::{
    collections::BTreeMap,
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crewbus_local::environment;
use crewbus_nats::LedgerStream;
use crewbus_protocol::{Code, ServiceName, Workspace, pluralize};
use crewbus_replica::{
    chain::{ChainVerifier, LedgerHead},
    checkpoint::{Checkpoint, Replay},
};

use crate::{
    bus::services::stateful_service,
    commands::operator::{
        backup::{Summaries, Summary, walk, write_file},
        connect, existing,
        file::{Item, Reader, Writer},
    },
    session::{Intent, Session},
};

/// Their records are small, and a service of a later release will need to read them from the start.
const NEVER_ARCHIVED: [ServiceName; 2] = [ServiceName::Access, ServiceName::Registry];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the hash chains, and name the first record that is altered, missing or out of order
    Verify {
        /// A head that was printed earlier and kept elsewhere; the ledger must still begin with what it covered
        #[arg(long)]
        head: Option<LedgerHead>,
        /// Check a backup, an archive or an export instead of the running bus
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Print the workspace's records as JSON lines; `crewbus log --json` prints only its events
    Export,
    /// Move the workspace's past records into a file, and out of the broker
    Archive { file: PathBuf },
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let stream = async |intent| existing(&connect(session, intent).await?, &environment::workspace()?).await;
    let summary = match command {
        Command::Verify { head, file: Some(file) } => {
            return session.show(&Summaries::of(verify_file(&file, head)?)?, |all| all.describe("Verified"));
        }
        Command::Verify { head, file: None } => walk(&stream(Intent::Read).await?, head, |_| Ok(())).await?,
        Command::Export => {
            let mut writer = Writer::new(BufWriter::new(std::io::stdout()));
            walk(&stream(Intent::Read).await?, None, |item| writer.put(&item)).await?;
            return writer.finish();
        }
        Command::Archive { file } => {
            ensure!(
                !file.exists(),
                "{} exists, and may be the only copy of older records; choose a new name",
                file.display()
            );
            let summary = archive(&stream(Intent::Change).await?, &file).await?;
            return session.show(&summary, |summary| {
                format!(
                    "Archived {} in {}, up to the head {}",
                    pluralize(summary.records as usize, "record"),
                    file.display(),
                    summary.head
                )
            });
        }
    };
    session.show(&summary, |summary| {
        format!("Verified {}. The head is {}", pluralize(summary.records as usize, "record"), summary.head)
    })
}

/// `expected` is for the current workspace.
pub fn verify_file(path: &Path, mut expected: Option<LedgerHead>) -> Result<BTreeMap<Workspace, Summary>> {
    let (mut reader, own, mut summaries) = (Reader::open(path)?, environment::workspace()?, BTreeMap::new());
    let (mut workspace, mut chains) = (own.clone(), ChainVerifier::default());
    while let Some(item) = reader.next()? {
        match item {
            Item::Begin(next) => {
                (chains, workspace) = (ChainVerifier::expecting(expected.take_if(|_| next == own)), next)
            }
            Item::Base(service, base) => {
                chains.add_checkpoint(service, &base)?;
                // A base that its service cannot open would be restored, and then stop the bus.
                start_replay(service, Some(base))?;
            }
            Item::Record(record) => chains.add_record(&record)?,
            Item::End(head) => {
                if chains.finish()?.to_string() != head {
                    let message = format!(
                        "the records of {workspace} do not lead to the head after them: a service's last record was \
                         altered or removed"
                    );
                    return Err(Code::Invalid.because(message).with_detail("problem", "altered").into());
                }
                ensure!(
                    summaries.insert(workspace.clone(), Summary { records: chains.record_count, head }).is_none(),
                    "{workspace} is in the file twice"
                );
            }
        }
    }
    ensure!(expected.is_none(), "the file has no workspace {own} to compare the head with; set CREWBUS_WORKSPACE");
    Ok(summaries)
}

fn start_replay(service: ServiceName, base: Option<Checkpoint>) -> Result<Box<dyn Replay>> {
    let rules = stateful_service(service).context("only a stateful service has records")?;
    Ok((rules.replay)(base)?)
}

/// The file is on disk before any base is stored, and every base before any record goes, so a crash loses nothing.
async fn archive(stream: &LedgerStream, file: &Path) -> Result<Summary> {
    let mut replays = BTreeMap::new();
    for service in ServiceName::stateful() {
        replays.insert(service, start_replay(service, None)?);
    }
    let summary = write_file(file, async |writer| {
        let visit = |item| {
            writer.put(&item)?;
            match item {
                Item::Base(service, base) => {
                    replays.insert(service, start_replay(service, Some(base))?);
                }
                Item::Record(record) => {
                    replays.get_mut(&record.service).context("a record of no stateful service")?.apply(&record)?
                }
                Item::Begin(_) | Item::End(_) => {}
            }
            Ok(())
        };
        walk(stream, None, visit).await
    });
    let summary = summary.await?;
    let cursors: Vec<_> = replays.values().flat_map(|replay| replay.cursors()).collect();
    for (service, replay) in replays.into_iter().filter(|(service, _)| !NEVER_ARCHIVED.contains(service)) {
        let base = replay.into_checkpoint();
        if base.seq > 0 {
            stream.save_checkpoint(service, &base).await?;
            let unread = cursors.iter().filter(|(source, _)| *source == service).map(|(_, cursor)| *cursor);
            stream.remove_records_before(service, unread.fold(base.seq, u64::min)).await?;
        }
    }
    Ok(summary)
}
