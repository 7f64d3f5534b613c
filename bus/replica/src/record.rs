//! The stored format of the ledger: records, and the entries in them. `docs/ledger.md` describes it.
//!
//! Records are never migrated, so a field or a variant that is renamed here keeps its stored name with `serde(rename)`.

use std::{fmt::Write, sync::LazyLock};

use crewbus_protocol::{
    Fence, Name, ServiceName, Timestamp,
    service_message::{AgentUpdate, ServiceMessage},
};
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use crate::{error::LedgerError, json::to_json};

/// The newest format that this build reads, and the one that it writes.
pub const FORMAT: u32 = 1;

/// A record as the stream holds it.
#[derive(Clone, Debug)]
pub struct StoredRecord {
    pub service: ServiceName,
    /// Its position in the stream, which all the services of a workspace share.
    pub seq: u64,
    /// The JSON of a [`Record`].
    pub text: String,
}

/// One write to the ledger. It holds all that the leader decided while its previous write was under way.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record<Entries> {
    pub format: u32,
    /// Rises by one at each takeover.
    pub epoch: u64,
    /// Counts this epoch's records from 0, which is the takeover.
    pub batch: u64,
    /// The replica that wrote it. This makes each takeover record unique, so that its writer can recognise it.
    pub leader: String,
    /// The SHA-256 of the service's previous record. It is empty in the first.
    pub prev: String,
    pub entries: Entries,
}

/// One item in a record: an event of the service, of type `E`, or the replica's own bookkeeping.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry<E> {
    #[serde(rename = "fact")]
    Event(RecordedEvent<E>),
    /// An agent update for the services that follow this one.
    Announced(AgentUpdate),
    /// This service has read the records of `from` up to `seq`, and found these updates.
    Followed {
        from: ServiceName,
        seq: u64,
        #[serde(rename = "news")]
        updates: Vec<AgentUpdate>,
    },
    /// The answer to a request has to wait for another service.
    Pending {
        #[serde(rename = "ticket")]
        request_key: String,
        digest: String,
        #[serde(rename = "asker")]
        forwarded_by: Option<Forwarder>,
    },
    /// A request is no longer pending.
    Settled {
        #[serde(rename = "ticket")]
        request_key: String,
    },
    /// The answer to give if this request is repeated.
    Answered {
        #[serde(rename = "ticket")]
        request_key: String,
        digest: String,
        reply: Box<RawValue>,
        grant: Option<Fence>,
        /// The time on the deduplication clock, which runs only while the service has a leader.
        at_ms: u64,
    },
    /// A service message has joined the outbox for `to`.
    #[serde(rename = "told")]
    MessageQueued {
        to: ServiceName,
        #[serde(rename = "tell")]
        message: ServiceMessage,
    },
    /// `to` has acknowledged the messages up to this number, and they leave the outbox.
    #[serde(rename = "acked")]
    MessagesAcked {
        to: ServiceName,
        #[serde(rename = "n")]
        up_to: u64,
    },
    /// The message with this number in the outbox of `from` has been applied here.
    #[serde(rename = "heard")]
    MessageApplied {
        from: ServiceName,
        #[serde(rename = "n")]
        number: u64,
    },
}

/// The service that forwarded a request, and that waits for the reply. It is stored as an array of its two fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(ServiceName, String)", into = "(ServiceName, String)")]
pub struct Forwarder {
    pub service: ServiceName,
    /// That service's own key for the request.
    pub request_key: String,
}

impl From<(ServiceName, String)> for Forwarder {
    fn from((service, request_key): (ServiceName, String)) -> Self {
        Self { service, request_key }
    }
}

impl From<Forwarder> for (ServiceName, String) {
    fn from(forwarder: Forwarder) -> Self {
        (forwarder.service, forwarder.request_key)
    }
}

/// An event, with its time and the agent that it concerns.
///
/// Keep the order of the fields: for speed, the leader and [`Self::to_log_json`] cut and join this type's JSON as text.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecordedEvent<E> {
    pub ts: Timestamp,
    pub agent_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acted_by: Option<Name>,
    /// If present, only these names and the Chief may see the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<Vec<Name>>,
    /// A W3C `traceparent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    pub event: E,
}

impl<E: Serialize> RecordedEvent<E> {
    /// The JSON of the `LoggedEvent` that readers of the log get. Its cursor is made of the record's sequence and the
    /// event's position among the events of that record.
    pub fn to_log_json(&self, service: ServiceName, seq: u64, position: usize) -> String {
        log_json(&to_json(self), service, seq, position)
    }
}

/// An event of any service.
pub type AnyEvent = RecordedEvent<Map<String, Value>>;

/// Does the work of [`RecordedEvent::to_log_json`] on a recorded event that is JSON already.
///
/// A search for `,"name":` can only match a field, since a quote inside a string is escaped.
pub(crate) fn log_json(recorded_json: &str, service: ServiceName, seq: u64, position: usize) -> String {
    /// Enough for the cursor and the service, with the names of both fields.
    const ADDED_BYTES: usize = 64;

    const EVENT_FIELD: &str = r#","event":"#;
    // This runs for every event, and `str::find` would prepare each search anew.
    static EVENT: LazyLock<Finder> = LazyLock::new(|| Finder::new(EVENT_FIELD));
    static AUDIENCE: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#","audience":"#));
    static TRACE: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#","trace":"#));

    let event_field_start = EVENT.find(recorded_json.as_bytes()).expect("the event is the last field");
    let header = &recorded_json[..event_field_start];
    let event = &recorded_json[event_field_start + EVENT_FIELD.len()..];
    let private_fields_start = AUDIENCE.find(header.as_bytes()).or_else(|| TRACE.find(header.as_bytes()));
    let public_fields = &header["{".len()..private_fields_start.unwrap_or(header.len())];
    // Without its closing brace and that of the object around it, the event can take more fields.
    let open_event = &event[..event.len() - "}}".len()];

    let mut json = String::with_capacity(recorded_json.len() + ADDED_BYTES);
    write!(json, r#"{open_event},"cursor":"{seq}.{position}",{public_fields},"service":"{}"}}"#, service.as_str())
        .expect("writing to a string cannot fail");
    json
}

/// Reads JSON that has a `format` field, and refuses a newer format before it can be misread.
/// `describe` names the text in an error.
pub(crate) fn read_versioned<'a, T: Deserialize<'a>>(
    text: &'a str,
    describe: impl Fn() -> String,
    format_of: impl Fn(&T) -> u32,
) -> Result<T, LedgerError> {
    let parsed = serde_json::from_str::<T>(text);
    let format = match &parsed {
        Ok(value) => Some(format_of(value)),
        Err(_) => read_format_only(text),
    };
    if let Some(format) = format
        && format > FORMAT
    {
        return Err(LedgerError::NewerFormat { what: describe(), format, known: FORMAT });
    }
    parsed.map_err(|error| LedgerError::damaged(describe(), error))
}

fn read_format_only(text: &str) -> Option<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }

    let versioned: Versioned = serde_json::from_str(text).ok()?;
    Some(versioned.format)
}

/// A record whose events are still JSON text.
pub(crate) type RawRecord<'a> = Record<Vec<Entry<&'a RawValue>>>;

impl StoredRecord {
    /// Parses the record, and reads its events as `E`.
    ///
    /// Each crate that calls this compiles the large parser of entries again, so prefer the methods below.
    pub fn decode<'a, E: Deserialize<'a>>(&'a self) -> Result<Record<Vec<Entry<E>>>, LedgerError> {
        read_versioned(&self.text, || self.describe(), |record: &Record<_>| record.format)
    }

    /// The epoch of the leader that wrote it.
    pub fn epoch(&self) -> Result<u64, LedgerError> {
        Ok(self.decode_raw()?.epoch)
    }

    /// Its events, without the other entries.
    pub fn events(&self) -> Result<Vec<AnyEvent>, LedgerError> {
        let mut events = Vec::new();
        for entry in self.decode()?.entries {
            if let Entry::Event(event) = entry {
                events.push(event);
            }
        }
        Ok(events)
    }

    /// Parses all but the events.
    pub(crate) fn decode_raw(&self) -> Result<RawRecord<'_>, LedgerError> {
        self.decode()
    }

    /// Names the record in an error.
    pub(crate) fn describe(&self) -> String {
        format!("record {}", self.seq)
    }
}
