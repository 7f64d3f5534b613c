//! `crewbus restore`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crewbus_local::{connection::LOOPBACK, environment::variable, home::Home};
use crewbus_nats::{Endpoint, LedgerStream, ServiceConnections, StreamRestorer};
use crewbus_protocol::{Fence, ServiceName, delegation, lease, sha256};
use crewbus_replica::{
    StoredRecord,
    record::{Entry, FORMAT, Record, RecordedEvent},
};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    bus::{self, services::open_stream},
    commands::operator::{
        backup::Summaries,
        broker::Broker,
        broker_config::{self, Node},
        file::{Item, Reader},
        ledger::verify_file,
        up::{launch, lock_home},
    },
    session::Session,
};

#[derive(clap::Args)]
#[command(after_help = "It fills an empty CREWBUS_HOME, in which no bus is running. With CREWBUS_SERVICE_CREDS it \
                        fills the broker at CREWBUS_URL instead, which must have no services running and none of the \
                        file's workspaces.")]
pub struct Args {
    /// A file from `crewbus backup`
    file: PathBuf,
}

pub async fn run(Args { file }: Args, session: &Session) -> Result<()> {
    let summaries = verify_file(&file, None).context("nothing was restored")?;
    if variable("CREWBUS_SERVICE_CREDS").is_some() {
        let links = bus::connect().await?;
        let taken = LedgerStream::list_workspaces(&links.ledger)
            .await?
            .into_iter()
            .find(|workspace| summaries.contains_key(workspace));
        ensure!(
            taken.is_none(),
            "the broker already has the workspace {}; restore before any service starts",
            crate::output::optional(taken)
        );
        fill(&links, &file).await?;
    } else {
        fill_home(&Home::find()?, &file).await?;
    }
    session.show(&Summaries::of(summaries)?, |summaries| summaries.describe("Restored"))
}

/// The store is filled under another name, so that a restore which is cut short is never taken for a ledger.
async fn fill_home(home: &Home, file: &Path) -> Result<()> {
    let (lock, directory) = (lock_home(home).await?, home.join("broker"));
    let (ledger, store) = (directory.join("jetstream"), directory.join("restoring"));
    ensure!(
        !ledger.exists(),
        "{} already holds a ledger; set CREWBUS_HOME to an empty directory",
        home.path().display()
    );
    _ = std::fs::remove_dir_all(&store);
    let credentials = broker_config::credentials_in(&directory, 1)?;
    let node = Node { host: LOOPBACK, port: 0, store: &store, tls: None, credentials: &credentials };
    let mut config = node.config()?;
    // One sync at the end does for all.
    config["jetstream"]["sync_interval"] = json!("1h");
    let launch = launch(&config, home, lock).await?;
    let broker = Broker::start(&launch).await?;
    fill(
        &ServiceConnections::connect(&Endpoint { url: node.url(broker.port()), ca: None }, credentials.clone()).await?,
        file,
    )
    .await?;
    broker.stop().await?;
    nix::unistd::sync();
    std::fs::rename(store.join("jetstream"), ledger)?;
    Ok(std::fs::remove_dir_all(store)?)
}

async fn fill(links: &ServiceConnections, file: &Path) -> Result<()> {
    let mut reader = Reader::open(file)?;
    while let Some(Item::Begin(workspace)) = reader.next()? {
        let stream = open_stream(links, &workspace).await?;
        let (mut refill, mut bases, mut last) = (StreamRestorer::new(&stream), Vec::new(), BTreeMap::new());
        loop {
            match reader.next()? {
                Some(Item::Base(service, base)) => bases.push((service, base)),
                Some(Item::Record(record)) => {
                    last.insert(record.service, record.clone());
                    refill.write_record(record).await?;
                }
                _ => break,
            }
        }
        // The old bus may have gone on granting after the backup, but never a million fences a second.
        let last_fence = Fence(chrono::Utc::now().timestamp_micros().unsigned_abs());
        let events = [
            (ServiceName::Lease, json!(lease::Event::LedgerRestored { last_fence })),
            (ServiceName::Delegation, json!(delegation::Event::LedgerRestored { last_fence })),
        ];
        for ((service, event), seq) in
            events.into_iter().zip(last.values().map(|record| record.seq).max().unwrap_or(0) + 1..)
        {
            refill
                .write_record(StoredRecord { service, seq, text: record_after(last.get(&service), service, event)? })
                .await?;
        }
        refill.finish().await?;
        for (service, base) in bases {
            stream.save_checkpoint(service, &base).await?;
        }
    }
    Ok(())
}

/// A record of one event, in an epoch of its own.
fn record_after(last: Option<&StoredRecord>, service: ServiceName, event: serde_json::Value) -> Result<String> {
    let epoch = last.map(StoredRecord::decode::<IgnoredAny>).transpose()?.map_or(0, |record| record.epoch) + 1;
    let fact = RecordedEvent {
        ts: chrono::Utc::now(),
        agent_id: service.sender_name().to_string(),
        acted_by: None,
        audience: None,
        trace: None,
        event,
    };
    let (leader, prev) = ("restore".to_owned(), last.map(|last| sha256(&last.text)).unwrap_or_default());
    Ok(serde_json::to_string(&Record { format: FORMAT, epoch, batch: 0, leader, prev, entries: [Entry::Event(fact)] })?)
}
