//! `crewbus backup`, and the verified walk over a ledger that it shares with `crewbus ledger`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_local::environment;
use crewbus_nats::LedgerStream;
use crewbus_protocol::{ServiceName, Workspace, pluralize};
use crewbus_replica::chain::{ChainVerifier, LedgerHead};
use serde::Serialize;

use crate::{
    commands::operator::{
        connect, existing,
        file::{Item, Writer},
    },
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it
    file: PathBuf,
}

#[derive(Clone, Default, Serialize)]
pub struct Summary {
    pub records: u64,
    pub head: String,
}

/// `records` counts every workspace's, and `head` is the current workspace's.
#[derive(Serialize)]
pub struct Summaries {
    #[serde(flatten)]
    total: Summary,
    workspaces: BTreeMap<Workspace, Summary>,
}

impl Summaries {
    pub fn of(workspaces: BTreeMap<Workspace, Summary>) -> Result<Self> {
        let own =
            workspaces.get(&environment::workspace()?).or(workspaces.values().next()).cloned().unwrap_or_default();
        Ok(Self {
            total: Summary { records: workspaces.values().map(|summary| summary.records).sum(), ..own },
            workspaces,
        })
    }

    pub fn describe(&self, verb: &str) -> String {
        let heads = self.workspaces.iter().map(|(workspace, summary)| format!("\n  {workspace}  {}", summary.head));
        format!(
            "{verb} {}. Keep the heads elsewhere, for `crewbus ledger verify --head`:{}",
            pluralize(self.total.records as usize, "record"),
            heads.collect::<String>()
        )
    }
}

/// Passes on a workspace as it was when the walk began. Every prefix of the stream is a state that the bus was in.
pub async fn walk(
    stream: &LedgerStream,
    expected: Option<LedgerHead>,
    mut visit: impl FnMut(Item) -> Result<()>,
) -> Result<Summary> {
    let mut chains = ChainVerifier::expecting(expected);
    visit(Item::Begin(stream.workspace.clone()))?;
    for service in ServiceName::stateful() {
        if let Some(base) = stream.load_checkpoint(service).await? {
            chains.add_checkpoint(service, &base)?;
            visit(Item::Base(service, base))?;
        }
    }
    let (last, mut after) = (stream.last_seq().await?, 0);
    while after < last {
        let page = stream.read_records("*", after).await?;
        after = page.last().map_or(last, |record| record.seq);
        for record in page.into_iter().filter(|record| record.seq <= last) {
            chains.add_record(&record)?;
            visit(Item::Record(record))?;
        }
    }
    let head = chains.finish()?.to_string();
    visit(Item::End(head.clone())).map(|()| Summary { records: chains.record_count, head })
}

/// The file appears only once it is whole and on disk. Only its owner can read it, since it holds private mail.
pub async fn write_file<T>(
    path: &Path,
    fill: impl AsyncFnOnce(&mut Writer<BufWriter<&File>>) -> Result<T>,
) -> Result<T> {
    let (path, cannot) = (std::path::absolute(path)?, || format!("cannot write {}", path.display()));
    let directory = path.parent().with_context(cannot)?;
    let file = tempfile::NamedTempFile::new_in(directory).with_context(cannot)?;
    let mut writer = Writer::new(BufWriter::new(file.as_file()));
    let result = fill(&mut writer).await?;
    writer.finish().and_then(|()| Ok(file.as_file().sync_all()?)).with_context(cannot)?;
    file.persist(&path).with_context(cannot)?;
    Ok(File::open(directory)?.sync_all().map(|()| result)?)
}

pub async fn run(Args { file }: Args, session: &Session) -> Result<()> {
    let (links, mut summaries) = (connect(session, Intent::Read).await?, BTreeMap::new());
    write_file(&file, async |writer| {
        for workspace in LedgerStream::list_workspaces(&links.ledger).await? {
            let summary = walk(&existing(&links, &workspace).await?, None, |item| writer.put(&item)).await?;
            summaries.insert(workspace, summary);
        }
        Ok(())
    })
    .await?;
    session.show(&Summaries::of(summaries)?, |summaries| summaries.describe("Saved"))
}
