//! One simulated process, which runs one service's real replica.

use std::time::Duration;

use chrono::TimeDelta;
use crewbus_protocol::{ServiceName, Timestamp};
use crewbus_replica::{MemoryIndex, Now};

use crate::{
    scenario::Millis,
    services::{AnyReplica, Delivery, ServiceEntry},
};

/// Every wall clock starts at 2027-01-15 08:00 UTC.
const START_UNIX_NANOS: i64 = 1_800_000_000_000_000_000;

/// A node's archive index.
#[derive(Clone, Default)]
pub struct NodeIndex {
    pub items: MemoryIndex,
    /// It has all that the records up to this sequence have archived.
    pub complete_to_seq: u64,
}

/// A time during which a node's messages to the ledger and to other nodes are lost, without its knowing.
#[derive(Default)]
pub struct Partition {
    pub until: Millis,
    /// An agent that is cut off together with the node. While the node listens, that agent reaches no other process of
    /// the service, and no other agent reaches the node.
    pub agent_on_same_side: Option<usize>,
}

pub struct Node {
    pub service: ServiceEntry,
    /// It is `None` while the process is down.
    pub replica: Option<Box<dyn AnyReplica>>,
    /// Rises at each start and each crash, so that a message for one replica does not reach the next.
    pub incarnation: u64,
    pub is_listening: bool,
    /// It is `Some` while the process is paused, and holds what has arrived meanwhile.
    pub paused_backlog: Option<Vec<Delivery>>,
    pub partition: Partition,
    /// When its replica wants to run next. A wake-up that was scheduled for any other time is out of date.
    pub wake_at: Millis,
    /// How long its monotonic clock has stood still.
    pub suspended_for: Millis,
    pub wall_clock_skew_ms: i64,
    pub index: NodeIndex,
    /// The index as a crash would leave it.
    pub durable_index: NodeIndex,
}

impl Node {
    pub fn new(service: ServiceName) -> Self {
        Self {
            service: ServiceEntry::named(service),
            replica: None,
            incarnation: 0,
            is_listening: false,
            paused_backlog: None,
            partition: Partition::default(),
            wake_at: 0,
            suspended_for: 0,
            wall_clock_skew_ms: 0,
            index: NodeIndex::default(),
            durable_index: NodeIndex::default(),
        }
    }

    /// What its clocks read at the true time `time`.
    pub fn clocks(&self, time: Millis) -> Now {
        let start = Timestamp::from_timestamp_nanos(START_UNIX_NANOS);
        Now {
            monotonic: Duration::from_millis(time - self.suspended_for),
            wall: start + TimeDelta::milliseconds(time as i64 + self.wall_clock_skew_ms),
        }
    }

    pub fn is_leading(&self) -> bool {
        self.replica.as_ref().is_some_and(|replica| replica.is_leading())
    }
}
