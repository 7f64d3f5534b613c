//! What passes between a replica and its driver.

use crewbus_protocol::{
    ServiceName, Timestamp,
    service_message::{Caller, ServiceMessage},
    subject::OutboundSubject,
    verb::ParsedRequest,
};
use serde::{Deserialize, Serialize};

use crate::{dedup::Answers, record::StoredRecord};

/// A request that has passed its schema. `R` is the service's enum of requests.
pub struct IncomingRequest<R> {
    pub caller: Caller,
    pub parsed: ParsedRequest<R>,
    /// The subject for the reply, if the caller wants one.
    pub reply_to: Option<String>,
}

/// Converts the body of a parsed request, and keeps the rest.
pub(crate) fn map_parsed<R, T>(parsed: ParsedRequest<R>, convert: impl FnOnce(R) -> T) -> ParsedRequest<T> {
    let ParsedRequest { spec, request, request_id, wait, digest } = parsed;
    ParsedRequest { spec, request: convert(request), request_id, wait, digest }
}

/// The heartbeat that a leader broadcasts. It is not stored, and it affects only speed, never correctness.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beacon {
    pub service: ServiceName,
    pub epoch: u64,
    /// The sequence of its last record.
    pub head: u64,
    /// The sequence of its last record that announces an agent update.
    #[serde(rename = "news")]
    pub last_update_seq: u64,
}

/// What one service's leader sends to another's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerMessage {
    /// Consecutive service messages from the outbox of `from`.
    #[serde(rename = "tells")]
    Messages {
        from: ServiceName,
        #[serde(rename = "first")]
        first_number: u64,
        #[serde(rename = "tells")]
        messages: Vec<ServiceMessage>,
    },
    /// `from` has stored the effect of every message up to this number.
    Ack {
        from: ServiceName,
        #[serde(rename = "n")]
        up_to: u64,
    },
}

impl PeerMessage {
    /// It is read here, and from text as records are, so that the parser of service messages is compiled only once.
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }
}

/// The result of an append or a barrier.
#[derive(Clone, Debug, PartialEq)]
pub enum WriteResult {
    /// It is stored at this sequence.
    StoredAt(u64),
    /// The service's last record was not the expected one. An earlier try of this very write may be the reason.
    Conflict,
    /// The broker did not answer, or asked for a retry. The write may or may not have happened.
    Unknown,
    /// The broker refused it, for this reason.
    Refused(String),
}

/// What a driver passes to [`crate::Replica::handle`]. `R` is the service's enum of requests.
pub enum Input<R> {
    Request(IncomingRequest<R>),
    Peer(PeerMessage),
    Beacon(Beacon),
    /// The result of the [`Output::Append`] or [`Output::Barrier`] with this id.
    Written {
        id: u64,
        result: WriteResult,
    },
    /// The result of the [`Output::Read`] with this id. A page may be short, but an empty one means that there truly
    /// was no further record.
    Read {
        id: u64,
        result: Result<Vec<StoredRecord>, String>,
    },
    /// The result of the [`Output::ReadAnswers`] with this id.
    AnswersRead {
        id: u64,
        result: Result<Answers, String>,
    },
    /// Nobody was listening for an [`Output::Probe`].
    NoLeader,
    /// A connection broke or came back, so messages may have been lost.
    Interrupted,
}

impl<R> Input<R> {
    /// Converts the body of a request, and passes any other input through.
    pub fn map_request<T>(self, convert: impl FnOnce(R) -> T) -> Input<T> {
        match self {
            Self::Request(IncomingRequest { caller, parsed, reply_to }) => {
                Input::Request(IncomingRequest { caller, parsed: map_parsed(parsed, convert), reply_to })
            }
            Self::Peer(message) => Input::Peer(message),
            Self::Beacon(beacon) => Input::Beacon(beacon),
            Self::Written { id, result } => Input::Written { id, result },
            Self::Read { id, result } => Input::Read { id, result },
            Self::AnswersRead { id, result } => Input::AnswersRead { id, result },
            Self::NoLeader => Input::NoLeader,
            Self::Interrupted => Input::Interrupted,
        }
    }
}

/// What a replica asks of its driver. The driver must answer each output that has an `id`, if only with a timeout.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Store a record, provided that the last one on this service's subject still has the sequence `expected`.
    Append { id: u64, expected: u64, text: String },
    /// Test the same condition, and store no record. This proves that no other replica has taken over.
    Barrier { id: u64, expected: u64 },
    /// Read a page of a service's records, from after this sequence.
    Read { id: u64, service: ServiceName, after: u64 },
    /// Read the answers in this service's first record after `after`, or in the checkpoint that has replaced it.
    ReadAnswers { id: u64, after: u64 },
    /// Find out whether any replica of this service is listening, and send [`Input::NoLeader`] if none is.
    Probe,
    /// Start or stop receiving requests, service messages and probes.
    Listen(bool),
    /// Send a reply to this subject.
    Reply { to: String, body: String },
    /// Publish to agents.
    Publish { subject: OutboundSubject, body: String },
    /// An event has been stored. Publish `body` to everyone; a private event has none.
    Event { kind: String, body: Option<String>, agent_id: String, ts: Timestamp, trace: Option<String> },
    /// Send this to another service's leader.
    Peer { to: ServiceName, message: PeerMessage },
    /// Broadcast this to the service's standbys and followers.
    Beacon(Beacon),
    /// A record has been stored at this sequence. Notify whoever follows the log.
    RecordStored(u64),
    /// Put these keys, each with its item's JSON, in the archive index. It is then complete up to `seq`.
    Archive { seq: u64, items: Vec<(String, String)> },
    /// Keep this for [`crate::Replica::restore`], once the archive index is durable up to `seq`.
    Snapshot { seq: u64, text: String },
    /// Another process leads, and this replica holds decisions that were never stored. Replace it with a new one.
    Deposed,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::to_json;

    /// During a rolling upgrade, processes of different releases exchange these.
    #[test]
    fn messages_between_leaders_keep_their_names_on_the_wire() {
        let from = ServiceName::Lease;
        let messages = PeerMessage::Messages { from, first_number: 3, messages: Vec::new() };
        assert_eq!(to_json(&messages), r#"{"tells":{"from":"lease","first":3,"tells":[]}}"#);
        assert_eq!(to_json(&PeerMessage::Ack { from, up_to: 3 }), r#"{"ack":{"from":"lease","n":3}}"#);

        let beacon = Beacon { service: from, epoch: 1, head: 9, last_update_seq: 7 };
        assert_eq!(to_json(&beacon), r#"{"service":"lease","epoch":1,"head":9,"news":7}"#);
    }
}
