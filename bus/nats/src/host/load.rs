//! Makes a replica from the latest point at which it can start: a snapshot, a checkpoint, or the start of the ledger.

use anyhow::{Context, Result};
use crewbus_replica::{AnyReplica, LedgerError, ReplicaSettings, StatefulService};
use uuid::Uuid;

use super::{clock::Clock, index::DiskIndex};
use crate::{retry::retry_while, stream::LedgerStream};

/// Waits for as long as the broker does not answer. It fails only on saved state that this build cannot use.
pub(super) async fn load_replica(
    service: &StatefulService,
    stream: &LedgerStream,
    index: Option<&mut DiskIndex>,
    settings: ReplicaSettings,
    clock: Clock,
) -> Result<Box<dyn AnyReplica>> {
    let replica_name = Uuid::new_v4().simple().to_string();
    let checkpoint_seq =
        retry_while("looking for a checkpoint", || stream.checkpoint_seq(service.name), |_| true).await?;

    // Items that were archived before a snapshot are only in the index, so a snapshot that is ahead of it is of no use.
    let indexed_seq = index.as_deref().map_or(u64::MAX, DiskIndex::seq);
    let read_snapshot = || stream.load_snapshot(service.name, checkpoint_seq..=indexed_seq);
    if let Some(snapshot) = retry_while("reading the latest snapshot", read_snapshot, |_| true).await? {
        match (service.restore_replica)(replica_name.clone(), settings.clone(), &snapshot, clock.now()) {
            Ok(replica) => return Ok(replica),
            Err(fault @ (LedgerError::Damaged { .. } | LedgerError::OlderState { .. })) => {
                tracing::info!("the snapshot is skipped, and the records are replayed instead: {fault}");
            }
            Err(fault) => return Err(fault.into()),
        }
    }

    if checkpoint_seq == 0 {
        return Ok((service.new_replica)(replica_name, settings, clock.now()));
    }

    let is_broker_error = |error: &anyhow::Error| !error.is::<LedgerError>();
    let checkpoint =
        retry_while("reading the checkpoint", || stream.load_checkpoint(service.name), is_broker_error).await?;
    let checkpoint = checkpoint.context("the checkpoint of its archived records is damaged; restore from a backup")?;
    let checkpoint = (service.upgrade_checkpoint)(checkpoint)?;
    if let Some(index) = index {
        index.put(checkpoint.seq, checkpoint.archived);
    }
    Ok((service.restore_replica)(replica_name, settings, checkpoint.snapshot.get(), clock.now())?)
}
