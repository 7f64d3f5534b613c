//! Copies ledgers out of a running broker.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::Result;
use crewbus_nats::{LedgerStream, ServiceConnections};
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::{atomic_file::AtomicLedgerFile, file::LedgerWriter, scan::scan, summary::FileSummary};
use crate::workspace::existing_stream;

/// Saves the ledger of every workspace in one file.
pub fn backup<'a>(connections: &'a ServiceConnections, path: &'a Path) -> LocalBoxFuture<'a, Result<FileSummary>> {
    async move {
        let mut file = AtomicLedgerFile::create(path)?;
        let mut summaries = BTreeMap::new();
        for workspace in LedgerStream::list_workspaces(&connections.ledger).await? {
            let stream = existing_stream(connections, &workspace).await?;
            let summary = scan(&stream, None, &mut |item| file.write(&item)).await?;
            summaries.insert(workspace, summary);
        }

        file.commit()?;
        FileSummary::new(summaries)
    }
    .boxed_local()
}

/// Writes one workspace's ledger to `output`, in the format of a backup.
pub fn export<'a>(stream: &'a LedgerStream, output: &'a mut dyn Write) -> LocalBoxFuture<'a, Result<()>> {
    async move {
        let mut writer = LedgerWriter::new(BufWriter::new(output));
        scan(stream, None, &mut |item| writer.write(&item)).await?;
        writer.finish()
    }
    .boxed_local()
}
