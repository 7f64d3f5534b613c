//! The simulated broker's storage, and the operations that replicas run on it.

use std::{collections::BTreeMap, convert::Infallible};

use crewbus_protocol::ServiceName;
use crewbus_replica::{Input, StoredRecord, WriteResult};

use crate::scenario::Millis;

/// A read or a write that a replica has asked for.
#[derive(Clone)]
pub enum Operation {
    /// An append, or a barrier if it has no text.
    Write {
        id: u64,
        expected: u64,
        text: Option<String>,
    },
    Read {
        id: u64,
        service: ServiceName,
        after: u64,
    },
    ReadAnswers {
        id: u64,
        after: u64,
    },
}

impl Operation {
    /// What the replica gets if the broker does not answer in time.
    pub fn timeout_result(&self) -> Input<Infallible> {
        match *self {
            Self::Write { id, .. } => Input::Written { id, result: WriteResult::Unknown },
            Self::Read { id, .. } => Input::Read { id, result: Err("timed out".to_owned()) },
            Self::ReadAnswers { id, .. } => Input::AnswersRead { id, result: Err("timed out".to_owned()) },
        }
    }
}

pub struct SavedSnapshot {
    pub seq: u64,
    pub text: String,
}

#[derive(Default)]
pub struct Broker {
    pub records: BTreeMap<ServiceName, Vec<StoredRecord>>,
    /// The newest of each service.
    pub snapshots: BTreeMap<ServiceName, SavedSnapshot>,
    /// The sequence of the last message in the stream, whether a record or a barrier.
    pub stream_seq: u64,
    /// Until then, every message is lost.
    pub down_until: Millis,
    /// Until then, every write is refused.
    pub disk_full_until: Millis,
}

impl Broker {
    pub fn records_after(&self, service: ServiceName, seq: u64) -> &[StoredRecord] {
        let Some(records) = self.records.get(&service) else { return &[] };
        let start = records.partition_point(|record| record.seq <= seq);
        &records[start..]
    }

    pub fn last_record(&self, service: ServiceName) -> Option<&StoredRecord> {
        self.records.get(&service)?.last()
    }

    pub fn last_seq(&self, service: ServiceName) -> u64 {
        self.last_record(service).map_or(0, |record| record.seq)
    }
}
