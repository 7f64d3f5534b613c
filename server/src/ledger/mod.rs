//! What an operator does to a ledger: verify, export, back up, restore and archive it.
//!
//! Exports, backups and archives all have one format, which `file` reads and writes.

mod archive;
mod atomic_file;
mod backup;
mod file;
mod restore;
mod scan;
mod summary;
mod verify;

use anyhow::{Context, Result};
use crewbus_protocol::ServiceName;
use crewbus_replica::checkpoint::{Checkpoint, Replay};

pub use self::{
    archive::archive,
    backup::{backup, export},
    restore::restore,
    summary::{FileSummary, LedgerSummary},
    verify::{verify_file, verify_stream},
};
use crate::services::stateful_service;

/// Starts to rebuild a service's state, from a checkpoint or else from the beginning.
fn start_replay(service: ServiceName, checkpoint: Option<Checkpoint>) -> Result<Box<dyn Replay>> {
    let rules = stateful_service(service).context("only a stateful service has records")?;
    Ok((rules.replay)(checkpoint)?)
}
