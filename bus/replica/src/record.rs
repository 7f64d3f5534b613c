//! The stored format. `docs/ledger.md` describes it.

use std::borrow::Cow;

use crewbus_protocol::{
    Fence, Name, ServiceName, Timestamp,
    between::{News, Tell},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Fault, Stored};

/// The newest format that this build reads, and the one that it writes.
pub const FORMAT: u32 = 1;

/// All that one leader decided during its previous write.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record<Entries> {
    pub format: u32,
    /// Rises by one at each takeover.
    pub epoch: u64,
    /// Counts this epoch's records from 0, which is the takeover.
    pub batch: u64,
    /// The process that wrote it. No two takeover records are alike, so a writer can recognise its own.
    pub leader: String,
    /// The SHA-256 of the service's previous record; empty in its first.
    pub prev: String,
    pub entries: Entries,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry<Event> {
    Fact(Fact<Event>),
    /// News for the services that follow this one.
    Announced(News),
    /// What this service learned from the records of `from`, up to `seq`.
    Followed {
        from: ServiceName,
        seq: u64,
        news: Vec<News>,
    },
    /// A request whose answer waits for another service. `asker` is where to send it, if a service asked.
    Pending {
        ticket: String,
        digest: String,
        asker: Option<(ServiceName, String)>,
    },
    Settled {
        ticket: String,
    },
    /// The answer for a repeat of this request. `at_ms` counts the time for which the service has had a leader.
    Answered {
        ticket: String,
        digest: String,
        reply: Box<RawValue>,
        grant: Option<Fence>,
        at_ms: u64,
    },
    Told {
        to: ServiceName,
        tell: Tell,
    },
    /// `to` has the tells up to `n`, which leave the outbox.
    Acked {
        to: ServiceName,
        n: u64,
    },
    /// The tell numbered `n` has been applied.
    Heard {
        from: ServiceName,
        n: u64,
    },
}

/// An event, with whom it concerns. [`logged`] relies on the order of the fields.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fact<Event> {
    pub ts: Timestamp,
    pub agent_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acted_by: Option<Name>,
    /// If present, only these names and the Chief may see it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<Vec<Name>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    pub event: Event,
}

impl<Event: Serialize> Fact<Event> {
    /// The JSON of a `LoggedEvent`. A cursor is the record's sequence and the fact's place among its facts.
    pub fn logged(&self, service: ServiceName, seq: u64, place: usize) -> String {
        logged(&to_json(self), service, seq, place)
    }
}

/// [`Fact::logged`], from the fact's JSON. A quote in a string is escaped, so only a field's name matches a search.
pub(crate) fn logged(fact: &str, service: ServiceName, seq: u64, place: usize) -> String {
    let (byline, event) = fact.split_once(r#","event":"#).expect("a fact ends in its event");
    let private = [r#","audience":"#, r#","trace":"#].into_iter().find_map(|field| byline.find(field));
    let (byline, event) = (&byline["{".len()..private.unwrap_or(byline.len())], &event[..event.len() - "}}".len()]);
    let cursor = format!("{seq}.{place}");
    [event, r#","cursor":""#, &cursor, r#"","#, byline, r#","service":""#, service.as_str(), r#""}"#].concat()
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("ledger types are plain data with string keys")
}

/// Reads anything that names its format, and refuses a format from the future before it can be misread.
pub(crate) fn read_versioned<T: DeserializeOwned>(
    text: &str,
    what: impl Fn() -> Cow<'static, str>,
    format_of: impl Fn(&T) -> u32,
) -> Result<T, Fault> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let parsed = serde_json::from_str::<T>(text);
    let format =
        parsed.as_ref().map_or_else(|_| serde_json::from_str(text).map_or(0, |v: Versioned| v.format), format_of);
    if format > FORMAT {
        return Err(Fault::NewerFormat { what: what().into(), format });
    }
    parsed.map_err(|error| Fault::Damaged { what: what().into(), why: error.to_string() })
}

impl Stored {
    pub fn decode<Event: DeserializeOwned>(&self) -> Result<Record<Vec<Entry<Event>>>, Fault> {
        read_versioned(&self.text, || format!("record {}", self.seq).into(), |record: &Record<_>| record.format)
    }
}
