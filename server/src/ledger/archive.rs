//! Moves a workspace's past records into a file, and leaves a checkpoint of each service in their place.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use crewbus_nats::LedgerStream;
use crewbus_protocol::ServiceName;
use crewbus_replica::checkpoint::Replay;
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::{atomic_file::AtomicLedgerFile, file::LedgerItem, scan::scan, start_replay, summary::LedgerSummary};

/// These services' records are small, and a service that a later release adds will need to follow them from the start.
const NEVER_ARCHIVED: [ServiceName; 2] = [ServiceName::Access, ServiceName::Registry];

/// The state of each stateful service, as it is rebuilt from the records.
type Replays = BTreeMap<ServiceName, Box<dyn Replay>>;

/// Archives the ledger into the file at `path`, and replaces any file that is there.
///
/// A crash loses nothing. The file is on disk before any checkpoint is stored, and a service's checkpoint is stored
/// before any of its records is removed.
pub fn archive<'a>(stream: &'a LedgerStream, path: &'a Path) -> LocalBoxFuture<'a, Result<LedgerSummary>> {
    async move {
        let mut replays = Replays::new();
        for service in ServiceName::stateful() {
            replays.insert(service, start_replay(service, None)?);
        }

        let mut file = AtomicLedgerFile::create(path)?;
        let mut save_and_replay = |item| {
            file.write(&item)?;
            replay_item(&mut replays, item)
        };
        let summary = scan(stream, None, &mut save_and_replay).await?;
        file.commit()?;

        replace_records_with_checkpoints(stream, replays).await?;
        Ok(summary)
    }
    .boxed_local()
}

fn replay_item(replays: &mut Replays, item: LedgerItem) -> Result<()> {
    match item {
        LedgerItem::Checkpoint { service, checkpoint } => {
            replays.insert(service, start_replay(service, Some(checkpoint))?);
        }
        LedgerItem::Record(record) => {
            let replay = replays.get_mut(&record.service).context("only a stateful service has records")?;
            replay.apply(&record)?;
        }
        LedgerItem::Begin(_) | LedgerItem::End { .. } => {}
    }
    Ok(())
}

async fn replace_records_with_checkpoints(stream: &LedgerStream, replays: Replays) -> Result<()> {
    // How far each service has read the records of the services that it follows.
    let cursors: Vec<_> = replays.values().flat_map(|replay| replay.cursors()).collect();

    for (service, replay) in replays {
        if NEVER_ARCHIVED.contains(&service) {
            continue;
        }
        let checkpoint = replay.into_checkpoint();
        if checkpoint.seq == 0 {
            continue;
        }
        stream.save_checkpoint(service, &checkpoint).await?;

        // The records that a follower has not read yet must stay.
        let mut first_kept_seq = checkpoint.seq;
        for (followed, cursor) in &cursors {
            if *followed == service {
                first_kept_seq = first_kept_seq.min(*cursor);
            }
        }
        stream.remove_records_before(service, first_kept_seq).await?;
    }
    Ok(())
}
