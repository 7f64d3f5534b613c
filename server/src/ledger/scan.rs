//! Reads a workspace's whole ledger from a running broker, and verifies its hash chains on the way.

use anyhow::Result;
use crewbus_nats::LedgerStream;
use crewbus_protocol::ServiceName;
use crewbus_replica::chain::{ChainVerifier, LedgerHead};

use super::{file::LedgerItem, summary::LedgerSummary};

/// Passes each item of the ledger to `visit`. With `expected_head`, the ledger must also pass through that head.
///
/// The bus may go on writing meanwhile. The scan stops at the record that was last when it began, and any prefix of
/// the stream is a state that the bus has been in.
pub async fn scan(
    stream: &LedgerStream,
    expected_head: Option<LedgerHead>,
    visit: &mut dyn FnMut(LedgerItem) -> Result<()>,
) -> Result<LedgerSummary> {
    let mut verifier = ChainVerifier::expecting(expected_head);
    visit(LedgerItem::Begin(stream.workspace.clone()))?;

    for service in ServiceName::stateful() {
        if let Some(checkpoint) = stream.load_checkpoint(service).await? {
            verifier.add_checkpoint(service, &checkpoint)?;
            visit(LedgerItem::Checkpoint { service, checkpoint })?;
        }
    }

    let last_seq = stream.last_seq().await?;
    let mut read_up_to = 0;
    while read_up_to < last_seq {
        let page = stream.read_records("*", read_up_to).await?;
        read_up_to = page.last().map_or(last_seq, |record| record.seq);
        for record in page.into_iter().filter(|record| record.seq <= last_seq) {
            verifier.add_record(&record)?;
            visit(LedgerItem::Record(record))?;
        }
    }

    let head = verifier.finish()?.to_string();
    visit(LedgerItem::End { head: head.clone() })?;
    Ok(LedgerSummary { records: verifier.record_count, head })
}
