//! What a process can configure about its replicas.

use crewbus_protocol::limits::{self, Quotas};

/// The settings that all the replicas of one process share.
#[derive(Clone, Debug)]
pub struct ReplicaSettings {
    pub quotas: Quotas,
    /// The URL at which outsiders reach the gateway, if this process knows it.
    pub gateway_url: Option<String>,
    /// A batch takes no further requests once it has this size.
    pub max_batch_bytes: usize,
    /// A snapshot is due after this much ledger, or after three times the last snapshot's size if that is more. So
    /// snapshots cost a fixed share of the writes, and a start replays little more than the size of the live state.
    pub snapshot_after_bytes: usize,
}

impl Default for ReplicaSettings {
    fn default() -> Self {
        Self {
            quotas: Quotas::default(),
            gateway_url: None,
            max_batch_bytes: 512 * limits::KIB,
            snapshot_after_bytes: limits::MIB,
        }
    }
}
