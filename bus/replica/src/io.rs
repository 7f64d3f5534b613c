//! What passes between a replica and its driver.

use std::time::Duration;

use crewbus_protocol::{
    ServiceName, Timestamp,
    between::{Caller, Tell},
    subject::Outbound,
    verb::Parsed,
};
use serde::{Deserialize, Serialize};

use crate::Answers;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Never goes back. It may stand still while the machine sleeps.
    pub steady: Duration,
    pub wall: Timestamp,
}

pub struct Request<R> {
    pub caller: Caller,
    pub parsed: Parsed<R>,
    pub reply_to: Option<String>,
}

/// A record as the stream holds it.
#[derive(Clone, Debug)]
pub struct Stored {
    pub service: ServiceName,
    pub seq: u64,
    pub text: String,
}

/// A leader's sign of life. It is not stored, and affects only speed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beacon {
    pub service: ServiceName,
    pub epoch: u64,
    /// The sequence of its last record.
    pub head: u64,
    /// The sequence of its last record that holds news for followers.
    pub news: u64,
}

/// From one service's leader to another's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Peer {
    /// Consecutive tells, numbered from `first`.
    Tells { from: ServiceName, first: u64, tells: Vec<Tell> },
    /// `from` has stored the effect of every tell up to `n`.
    Ack { from: ServiceName, n: u64 },
}

/// What became of an append or a barrier.
#[derive(Clone, Debug, PartialEq)]
pub enum Written {
    At(u64),
    /// The subject's last sequence was not the expected one. An earlier try of this very write may be why.
    Conflict,
    /// No answer, or "try again".
    Unknown,
    /// The broker said no, for this reason.
    Refused(String),
}

pub enum Input<R> {
    Request(Request<R>),
    Peer(Peer),
    Beacon(Beacon),
    /// The result of the `Append` or `Barrier` with this id.
    Written {
        id: u64,
        result: Written,
    },
    /// The result of the `Read` with this id. An empty page means that there was truly nothing more.
    Read {
        id: u64,
        result: Result<Vec<Stored>, String>,
    },
    /// The result of the `Recall` with this id.
    Recalled {
        id: u64,
        result: Result<Answers, String>,
    },
    /// A `Probe` found nobody.
    NoLeader,
    /// A connection broke or came back, so messages may have been lost.
    Disturbed,
}

/// The driver answers each `Append`, `Barrier`, `Read` and `Recall`, if only to say that it timed out.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Store a record, if the last one on this service's subject is still `expected`.
    Append {
        id: u64,
        expected: u64,
        text: String,
    },
    /// Test the same condition, and store nothing.
    Barrier {
        id: u64,
        expected: u64,
    },
    Read {
        id: u64,
        service: ServiceName,
        after: u64,
    },
    /// Read the answers in this service's first record after `after`, or in the base that has taken its place.
    Recall {
        id: u64,
        after: u64,
    },
    Probe,
    /// Start or stop receiving requests, tells and probes.
    Listen(bool),
    Reply {
        to: String,
        body: String,
    },
    Publish {
        subject: Outbound,
        body: String,
    },
    /// An event is stored. `body` is for everyone to hear, and is absent if the event is private.
    Event {
        kind: String,
        body: Option<String>,
        agent_id: String,
        ts: Timestamp,
        trace: Option<String>,
    },
    Peer {
        to: ServiceName,
        message: Peer,
    },
    Beacon(Beacon),
    /// A record is stored at this sequence, for whoever follows the log.
    Stored(u64),
    /// Put these in the index, which is then complete up to `seq`.
    Finished {
        seq: u64,
        items: Vec<(String, String)>,
    },
    /// Keep this for [`crate::Replica::restore`], once the index is durable up to `seq`.
    Snapshot {
        seq: u64,
        text: String,
    },
    /// Another process leads, and this replica holds decisions that were never stored. Replace it with a new one.
    Deposed,
}
