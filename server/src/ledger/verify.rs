//! Verifies the hash chains of a ledger, on a running broker or in a file.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, ensure};
use crewbus_local::environment;
use crewbus_nats::LedgerStream;
use crewbus_protocol::{Code, Refusal, Workspace};
use crewbus_replica::chain::{ChainVerifier, LedgerHead};
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::{
    file::{LedgerItem, LedgerReader},
    scan::scan,
    start_replay,
    summary::{FileSummary, LedgerSummary},
};

/// Verifies one workspace on the broker. With `expected_head`, its ledger must also pass through that head.
pub fn verify_stream(
    stream: &LedgerStream,
    expected_head: Option<LedgerHead>,
) -> LocalBoxFuture<'_, Result<LedgerSummary>> {
    async move { scan(stream, expected_head, &mut |_| Ok(())).await }.boxed_local()
}

/// Verifies every workspace in a backup, an archive or an export. `expected_head` applies to the current workspace.
pub fn verify_file(path: &Path, mut expected_head: Option<LedgerHead>) -> Result<FileSummary> {
    let mut reader = LedgerReader::open(path)?;
    let current = environment::workspace()?;

    let mut summaries = BTreeMap::new();
    while let Some(LedgerItem::Begin(workspace)) = reader.next_item()? {
        let head = if workspace == current { expected_head.take() } else { None };
        let summary = verify_workspace(&mut reader, &workspace, head)?;
        ensure!(!summaries.contains_key(&workspace), "{workspace} is in the file twice");
        summaries.insert(workspace, summary);
    }

    ensure!(
        expected_head.is_none(),
        "the file has no workspace {current} to compare the head with; set CREWBUS_WORKSPACE"
    );
    FileSummary::new(summaries)
}

/// Reads and verifies the rest of a workspace that has just begun.
fn verify_workspace(
    reader: &mut LedgerReader,
    workspace: &Workspace,
    expected_head: Option<LedgerHead>,
) -> Result<LedgerSummary> {
    let mut verifier = ChainVerifier::expecting(expected_head);
    loop {
        match reader.next_item()? {
            Some(LedgerItem::Checkpoint { service, checkpoint }) => {
                verifier.add_checkpoint(service, &checkpoint)?;
                // A checkpoint that its service cannot open would be restored, and would then stop the bus.
                start_replay(service, Some(checkpoint))?;
            }
            Some(LedgerItem::Record(record)) => verifier.add_record(&record)?,
            Some(LedgerItem::End { head }) => {
                if verifier.finish()?.to_string() != head {
                    return Err(wrong_head(workspace).into());
                }
                return Ok(LedgerSummary { records: verifier.record_count, head });
            }
            Some(LedgerItem::Begin(_)) | None => unreachable!("the reader refuses a workspace that has no end"),
        }
    }
}

fn wrong_head(workspace: &Workspace) -> Refusal {
    let message = format!(
        "the records of {workspace} do not lead to the head after them: a service's last record was altered or removed"
    );
    Code::Invalid.because(message).with_detail("problem", "altered")
}
