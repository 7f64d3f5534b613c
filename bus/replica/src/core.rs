//! What a replica keeps whether it is a standby or the leader.

use crewbus_protocol::ServiceName;
use serde_json::value::RawValue;

use crate::{
    head::Head, io::Output, json::to_json, service::ServiceInfo, settings::ReplicaSettings, snapshot::Snapshot,
    state::ReplicaState,
};

/// The part of a replica that outlasts a change of role.
pub(crate) struct Core {
    pub info: ServiceInfo,
    /// Unique to this replica.
    pub replica_name: String,
    pub settings: ReplicaSettings,
    /// In a leader, this includes decisions that are not stored yet, and so runs ahead of `head`.
    pub state: ReplicaState,
    pub head: Head,
    /// What the driver has yet to take.
    pub outputs: Vec<Output>,
    last_operation_id: u64,
}

impl Core {
    pub fn new(info: ServiceInfo, replica_name: String, settings: ReplicaSettings) -> Self {
        Self {
            info,
            replica_name,
            settings,
            state: ReplicaState::default(),
            head: Head::default(),
            outputs: Vec::new(),
            last_operation_id: 0,
        }
    }

    /// An id that matches a read or a write with its result.
    pub fn next_operation_id(&mut self) -> u64 {
        self.last_operation_id += 1;
        self.last_operation_id
    }

    /// Asks the driver for a service's records after a sequence, and returns the id of that read.
    pub fn start_read(&mut self, service: ServiceName, after: u64) -> u64 {
        let id = self.next_operation_id();
        self.outputs.push(Output::Read { id, service, after });
        id
    }

    /// Like [`Self::start_read`], for this service's own records after the head.
    pub fn start_read_after_head(&mut self) -> u64 {
        self.start_read(self.info.name, self.head.seq)
    }

    /// Asks the driver to keep a snapshot. `state_json` must be the state as of the head.
    pub fn save_snapshot(&mut self, state_json: Box<RawValue>) {
        let text = to_json(&Snapshot::new(self.info.version(), self.head.clone(), state_json));
        self.head.bytes_since_snapshot = 0;
        self.head.last_snapshot_bytes = text.len();
        self.outputs.push(Output::Snapshot { seq: self.head.seq, text });
    }
}
