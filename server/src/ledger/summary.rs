//! What a command reports about the ledgers that it has read or written.

use std::collections::BTreeMap;

use anyhow::Result;
use crewbus_local::environment;
use crewbus_protocol::Workspace;
use serde::Serialize;

/// The size and the head of one workspace's ledger.
#[derive(Serialize)]
pub struct LedgerSummary {
    pub records: u64,
    pub head: String,
}

/// The ledgers in one file.
#[derive(Serialize)]
pub struct FileSummary {
    /// The number of records in all the workspaces together.
    pub records: u64,
    /// The head of the current workspace or, if the file lacks that, of the first.
    pub head: String,
    pub workspaces: BTreeMap<Workspace, LedgerSummary>,
}

impl FileSummary {
    pub(super) fn new(workspaces: BTreeMap<Workspace, LedgerSummary>) -> Result<Self> {
        let current = workspaces.get(&environment::workspace()?).or(workspaces.values().next());
        let head = current.map(|summary| summary.head.clone()).unwrap_or_default();
        let records = workspaces.values().map(|summary| summary.records).sum();
        Ok(Self { records, head, workspaces })
    }
}
