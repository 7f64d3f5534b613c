//! Restores a backup, into an empty home or into a broker that is running without services.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use crewbus_local::{connection::LOOPBACK, environment::variable, home::Home};
use crewbus_nats::{LedgerStream, ServiceConnections, StreamRestorer};
use crewbus_protocol::{Fence, ServiceName, delegation, lease, sha256};
use crewbus_replica::{
    StoredRecord,
    record::{Entry, FORMAT, Record, RecordedEvent},
};
use futures_util::{FutureExt, future::LocalBoxFuture};
use serde_json::{Value, json};

use super::{
    file::{LedgerItem, LedgerReader},
    summary::FileSummary,
    verify::verify_file,
};
use crate::{
    broker::{
        ReportProgress,
        config::Node,
        local::{lock_home, prepare_launch},
        process::Broker,
    },
    credentials,
    settings::broker_directory,
    startup::open_stream,
};

/// The directory that the broker makes inside its store.
const JETSTREAM_DIRECTORY: &str = "jetstream";

/// The last record of each service.
type LastRecords = BTreeMap<ServiceName, StoredRecord>;

/// Verifies the file, and then restores it. With `CREWBUS_SERVICE_CREDS` it fills the broker at `CREWBUS_URL`, and
/// otherwise the home.
pub fn restore(file: &Path, report_progress: ReportProgress) -> LocalBoxFuture<'_, Result<FileSummary>> {
    async move {
        let summary = verify_file(file, None).context("nothing was restored")?;
        if variable("CREWBUS_SERVICE_CREDS").is_some() {
            restore_into_running_broker(file, &summary).await?;
        } else {
            restore_into_home(file, &Home::find()?, report_progress).await?;
        }
        Ok(summary)
    }
    .boxed_local()
}

async fn restore_into_running_broker(file: &Path, summary: &FileSummary) -> Result<()> {
    let connections = credentials::connect().await?;
    for workspace in LedgerStream::list_workspaces(&connections.ledger).await? {
        ensure!(
            !summary.workspaces.contains_key(&workspace),
            "the broker already has the workspace {workspace}; restore before any service starts"
        );
    }
    write_workspaces(&connections, file).await
}

/// Starts a broker on a temporary store, fills that, and moves it into place.
///
/// So a restore that is cut short is never taken for a ledger.
async fn restore_into_home(file: &Path, home: &Home, report_progress: ReportProgress) -> Result<()> {
    let home_lock = lock_home(home).await?;
    let directory = broker_directory(home);
    let destination = directory.join(JETSTREAM_DIRECTORY);
    ensure!(
        !destination.exists(),
        "{} already holds a ledger; set CREWBUS_HOME to an empty directory",
        home.path().display()
    );
    let temporary_store = directory.join("restoring");
    // It exists only if an earlier restore was cut short.
    _ = fs::remove_dir_all(&temporary_store);

    let credentials = credentials::load_or_create(&directory, 1)?;
    let mut node =
        Node { host: LOOPBACK, port: 0, store: &temporary_store, certificates: None, credentials: &credentials };
    let mut config = node.config()?;
    // One sync at the end is enough, and much faster than one for each record.
    config["jetstream"]["sync_interval"] = json!("1h");
    let launch = prepare_launch(&config, home, home_lock, report_progress).await?;

    let broker = Broker::start(&launch).await?;
    node.port = broker.port();
    let connections = ServiceConnections::connect(&node.endpoint(), credentials.clone()).await?;
    write_workspaces(&connections, file).await?;
    drop(connections);
    broker.stop().await?;

    nix::unistd::sync();
    fs::rename(temporary_store.join(JETSTREAM_DIRECTORY), destination)?;
    fs::remove_dir_all(temporary_store)?;
    Ok(())
}

async fn write_workspaces(connections: &ServiceConnections, file: &Path) -> Result<()> {
    let mut reader = LedgerReader::open(file)?;
    while let Some(LedgerItem::Begin(workspace)) = reader.next_item()? {
        let stream = open_stream(connections, &workspace).await?;
        write_workspace(&mut reader, &stream).await?;
    }
    Ok(())
}

/// Writes the rest of a workspace that has just begun in the file.
async fn write_workspace(reader: &mut LedgerReader, stream: &LedgerStream) -> Result<()> {
    let mut restorer = StreamRestorer::new(stream);
    let mut checkpoints = Vec::new();
    let mut last_records = LastRecords::new();
    while let Some(item) = reader.next_item()? {
        match item {
            LedgerItem::Checkpoint { service, checkpoint } => checkpoints.push((service, checkpoint)),
            LedgerItem::Record(record) => {
                last_records.insert(record.service, record.clone());
                restorer.write_record(record).await?;
            }
            LedgerItem::Begin(_) | LedgerItem::End { .. } => break,
        }
    }

    raise_fences(&mut restorer, &last_records).await?;
    restorer.finish().await?;

    // The checkpoints come last, because each record has to land on its original sequence.
    for (service, checkpoint) in checkpoints {
        stream.save_checkpoint(service, &checkpoint).await?;
    }
    Ok(())
}

/// Adds a record for each service that grants fences, so that its next fence exceeds any that the old bus gave.
async fn raise_fences(restorer: &mut StreamRestorer<'_>, last_records: &LastRecords) -> Result<()> {
    // The old bus may have gone on granting after the backup, but never a million fences a second.
    let last_fence = Fence(Utc::now().timestamp_micros().unsigned_abs());
    let events = [
        (ServiceName::Lease, json!(lease::Event::LedgerRestored { last_fence })),
        (ServiceName::Delegation, json!(delegation::Event::LedgerRestored { last_fence })),
    ];

    let last_seq = last_records.values().map(|record| record.seq).max().unwrap_or(0);
    for (seq, (service, event)) in (last_seq + 1..).zip(events) {
        let text = record_after(last_records.get(&service), service, event)?;
        restorer.write_record(StoredRecord { service, seq, text }).await?;
    }
    Ok(())
}

/// The text of a record that follows `previous` in its chain. It holds one event, in an epoch of its own.
fn record_after(previous: Option<&StoredRecord>, service: ServiceName, event: Value) -> Result<String> {
    let previous_epoch = match previous {
        Some(previous) => previous.epoch()?,
        None => 0,
    };
    let recorded_event = RecordedEvent {
        ts: Utc::now(),
        agent_id: service.sender_name().to_string(),
        acted_by: None,
        audience: None,
        trace: None,
        event,
    };
    let record = Record {
        format: FORMAT,
        epoch: previous_epoch + 1,
        batch: 0,
        leader: "restore".to_owned(),
        prev: previous.map(|previous| sha256(&previous.text)).unwrap_or_default(),
        entries: [Entry::Event(recorded_event)],
    };
    Ok(serde_json::to_string(&record)?)
}
