//! The `ledger` service, which is behind `crewbus log`. Agents cannot reach JetStream, so they read the events that
//! they may see through this service.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use crewbus_protocol::{
    Code, Name, Refusal, Role, ServiceName,
    access::Whoami,
    error::success_reply,
    ledger::{HealthReport, Read, Request},
    limits::{self, Quotas},
    service_message::Caller,
    verb::ParsedRequest,
};
use crewbus_replica::{Beacon, StoredRecord, record::AnyEvent};
use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{BoxStream, select},
};
use serde::Serialize;
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, timeout_at};

use crate::{client::Client, connections::ServiceConnections, stateless::serve_stateless, stream::LedgerStream};

/// A page ends after this much of the ledger has been scanned, even if little of it matched.
const MAX_SCAN_BYTES: usize = 8 * limits::MIB;
/// It also ends after this long, so that on a busy machine the caller gets a short page before it resends or gives up.
const MAX_SCAN_TIME: Duration = Duration::from_millis(250);

/// Answers `cmd.ledger.*` until the future is dropped.
pub fn serve(connections: ServiceConnections, stream: LedgerStream, quotas: Quotas) -> BoxFuture<'static, Result<()>> {
    async move {
        let client = connections.service_client(&stream.workspace, ServiceName::Ledger).await?;
        let reader = &LedgerReader { connections, stream, client, partly_read_record: Mutex::new(None) };
        let answer = |caller, parsed| reader.answer(caller, parsed);
        serve_stateless(&reader.connections, &reader.stream.workspace, ServiceName::Ledger, &quotas, answer).await
    }
    .boxed()
}

struct LedgerReader {
    connections: ServiceConnections,
    stream: LedgerStream,
    /// For asking the `access` service about a caller.
    client: Client,
    /// The record in which the last full page ended. An import can span many pages, and this saves decoding it for
    /// each.
    partly_read_record: Mutex<Option<Arc<DecodedRecord>>>,
}

struct DecodedRecord {
    service: ServiceName,
    seq: u64,
    events: Vec<AnyEvent>,
}

/// Whose private events a caller may see.
#[derive(Clone, Copy)]
enum Visibility<'a> {
    Everyone,
    Only(&'a Name),
}

/// The reply to a read.
#[derive(Serialize)]
struct Page {
    events: Vec<Box<RawValue>>,
    cursor: String,
    more: bool,
}

impl Page {
    fn partial(events: Vec<Box<RawValue>>, cursor: Cursor) -> Self {
        Self { events, cursor: cursor.to_string(), more: true }
    }

    fn last(events: Vec<Box<RawValue>>, cursor: Cursor) -> Self {
        Self { events, cursor: cursor.to_string(), more: false }
    }
}

impl LedgerReader {
    async fn answer(&self, caller: Caller, parsed: ParsedRequest<Request>) -> Result<Option<String>, Refusal> {
        let wait_until = Instant::now() + parsed.wait;
        let visibility = self.authorize(&caller).await?;
        let reply = match parsed.request {
            Request::Read(request) => success_reply(&self.read(&request, visibility, wait_until).await?),
            Request::Health(_) => success_reply(&self.health().await?),
        };
        Ok(Some(reply))
    }

    async fn authorize<'a>(&self, caller: &'a Caller) -> Result<Visibility<'a>, Refusal> {
        let credential = caller.credential();
        if credential.is_enroller() {
            return Err(Code::Forbidden.because("this credential can only enrol plain agents; use an agent's token"));
        }

        let member = self.client.clone().acting_as(Some(credential.clone())).call(&Whoami {}).await?.member;
        if member.tokens == 0 {
            return Err(Code::Unauthenticated.because("this token was revoked; ask the Chief for a new one"));
        }
        if member.isolated {
            return Err(
                Code::Forbidden.because("a judge sees only a submission and its criteria; use `crewbus task show`")
            );
        }

        let is_chief = member.roles.contains(&Role::Chief);
        let acts_as_another = caller.acted_by.is_some();
        if acts_as_another && !is_chief {
            return Err(Code::Forbidden.because("only the Chief reads the log as someone else; read it as yourself"));
        }
        if is_chief && !acts_as_another { Ok(Visibility::Everyone) } else { Ok(Visibility::Only(&caller.name)) }
    }

    async fn health(&self) -> Result<HealthReport, Refusal> {
        let info = self.stream.info().await.map_err(unavailable)?;
        Ok(HealthReport {
            broker_version: self.connections.ledger.server_info().version,
            fsync: self.connections.broker_syncs_every_write().await,
            replicas: info.config.num_replicas as u64,
            messages: info.state.messages,
            bytes: info.state.bytes,
        })
    }

    /// Returns the next page of matching events. If there are none yet, it waits for one until `wait_until`.
    async fn read(&self, request: &Read, visibility: Visibility<'_>, wait_until: Instant) -> Result<Page, Refusal> {
        let mut cursor = self.starting_cursor(request).await?;
        let mut latest_seqs = self.subscribe_to_latest_seqs().await?;
        loop {
            let page = self.scan(&mut cursor, request, visibility).await?;
            if page.more || !page.events.is_empty() || Instant::now() >= wait_until {
                return Ok(page);
            }

            let has_new_record = (&mut latest_seqs).any(|seq| std::future::ready(seq > cursor.seq));
            if timeout_at(wait_until, has_new_record).await != Ok(true) {
                return Ok(page);
            }
        }
    }

    async fn starting_cursor(&self, request: &Read) -> Result<Cursor, Refusal> {
        if let Some(text) = &request.cursor {
            return Cursor::parse(text).ok_or_else(|| Refusal::invalid("cursor", "send back one that the bus gave"));
        }
        let seq = if let Some(since) = request.since {
            self.stream.seq_before(since).await.map_err(unavailable)?
        } else if let Some(recent) = request.recent {
            self.stream.last_seq().await.map_err(unavailable)?.saturating_sub(recent)
        } else {
            0
        };
        Ok(Cursor { seq, event_index: None })
    }

    /// Yields the sequence of each service's latest record, as the leaders announce them.
    ///
    /// The announcement of a record can be lost, but the leader's next beacon has the same sequence. A message that
    /// cannot be read counts as 0, which wakes nobody.
    async fn subscribe_to_latest_seqs(&self) -> Result<BoxStream<'static, u64>, Refusal> {
        let stored =
            self.connections.crew.subscribe(self.stream.internal_subject("stored", "*")).await.map_err(unavailable)?;
        let beacons = self
            .connections
            .ledger
            .subscribe(self.stream.internal_subject("beacon", "*"))
            .await
            .map_err(unavailable)?;

        let stored_seqs = stored.map(|message| serde_json::from_slice(&message.payload).unwrap_or(0));
        let beacon_seqs =
            beacons.map(|message| serde_json::from_slice(&message.payload).map_or(0, |beacon: Beacon| beacon.head));
        Ok(select(stored_seqs, beacon_seqs).boxed())
    }

    /// Collects one page of matching events, and moves the cursor past all that it has looked at.
    async fn scan(&self, cursor: &mut Cursor, request: &Read, visibility: Visibility<'_>) -> Result<Page, Refusal> {
        let started = Instant::now();
        let mut events = Vec::new();
        let mut page_bytes = 0;
        let mut scanned_bytes = 0;

        // It always reads at least once, so that every page makes progress.
        while scanned_bytes == 0 || (scanned_bytes < MAX_SCAN_BYTES && started.elapsed() < MAX_SCAN_TIME) {
            let records = match self.take_partly_read_record(*cursor) {
                Some(record) => vec![record],
                None => {
                    let stored =
                        self.stream.read_records("*", cursor.last_finished_seq()).await.map_err(unavailable)?;
                    scanned_bytes += stored.iter().map(|record| record.text.len()).sum::<usize>();
                    stored.iter().map(decode_record).collect::<Result<_, _>>()?
                }
            };
            if records.is_empty() {
                return Ok(Page::last(events, *cursor));
            }

            for record in records {
                for (index, event) in record.events.iter().enumerate().skip(cursor.events_read_in(record.seq)) {
                    if !is_visible(event, visibility) || !matches_filters(event, request) {
                        continue;
                    }
                    let text = event.to_log_json(record.service, record.seq, index);
                    page_bytes += text.len();
                    if page_bytes > limits::MAX_PART_BYTES && !events.is_empty() {
                        *self.lock_partly_read_record() = Some(record.clone());
                        return Ok(Page::partial(events, *cursor));
                    }
                    events.push(RawValue::from_string(text).map_err(unavailable)?);
                    *cursor = Cursor { seq: record.seq, event_index: Some(index) };
                }
                *cursor = Cursor { seq: record.seq, event_index: None };
            }
        }
        Ok(Page::partial(events, *cursor))
    }

    /// Takes the cached record, if the cursor is inside it.
    fn take_partly_read_record(&self, cursor: Cursor) -> Option<Arc<DecodedRecord>> {
        self.lock_partly_read_record().take_if(|record| cursor.event_index.is_some() && record.seq == cursor.seq)
    }

    fn lock_partly_read_record(&self) -> MutexGuard<'_, Option<Arc<DecodedRecord>>> {
        self.partly_read_record.lock().expect("nothing panics while holding this lock")
    }
}

fn decode_record(stored: &StoredRecord) -> Result<Arc<DecodedRecord>, Refusal> {
    let events = stored.events().map_err(unavailable)?;
    Ok(Arc::new(DecodedRecord { service: stored.service, seq: stored.seq, events }))
}

/// An event that has no audience is public.
fn is_visible(event: &AnyEvent, visibility: Visibility) -> bool {
    match (&event.audience, visibility) {
        (Some(audience), Visibility::Only(name)) => audience.contains(name),
        _ => true,
    }
}

fn matches_filters(event: &AnyEvent, request: &Read) -> bool {
    request.kind.as_ref().is_none_or(|prefix| has_kind(event, prefix))
        && request.agent_id.as_ref().is_none_or(|agent_id| involves_agent(event, agent_id))
        && request.since.is_none_or(|since| event.ts >= since)
}

/// Whether the event's kind begins with these whole words. So `task` matches `task_added`, and `ta` does not.
fn has_kind(event: &AnyEvent, prefix: &str) -> bool {
    let kind = event.event.get("kind").and_then(Value::as_str).unwrap_or_default();
    kind.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
}

fn involves_agent(event: &AnyEvent, agent_id: &str) -> bool {
    event.agent_id == agent_id || event.acted_by.as_ref().is_some_and(|name| name.as_str() == agent_id)
}

fn unavailable(error: impl Into<anyhow::Error>) -> Refusal {
    Code::Unavailable.because(format!("the ledger cannot be read: {:#}", error.into()))
}

/// How far a reader has got. As text it is `SEQ` or `SEQ.INDEX`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cursor {
    seq: u64,
    /// The last event that was read in the record `seq`, or `None` if the whole record was.
    event_index: Option<usize>,
}

impl Cursor {
    /// It accepts only numbers that are small enough to be advanced without overflow.
    fn parse(text: &str) -> Option<Self> {
        let (seq, event_index) = match text.split_once('.') {
            Some((seq, index)) => (seq, Some(index.parse::<u32>().ok()? as usize)),
            None => (text, None),
        };
        let seq = u64::try_from(seq.parse::<i64>().ok()?).ok()?;
        // There is no record 0 to be inside of.
        Some(Self { seq, event_index: event_index.filter(|_| seq > 0) })
    }

    /// The sequence up to which every record has been read whole.
    fn last_finished_seq(self) -> u64 {
        if self.event_index.is_some() { self.seq - 1 } else { self.seq }
    }

    /// How many events to skip at the start of the record `seq`.
    fn events_read_in(self, seq: u64) -> usize {
        match self.event_index {
            Some(index) if seq == self.seq => index + 1,
            _ => 0,
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.event_index {
            Some(index) => write!(formatter, "{}.{index}", self.seq),
            None => write!(formatter, "{}", self.seq),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_reads_back_and_whatever_is_accepted_has_room_to_advance() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["0", "7", ".", "-", "+", " ", "é", "4294967296", "9223372036854775807", "18446744073709551615"];
        for _ in 0..2_000 {
            let seq = random.u64(1..1 << 63);
            let event_index = random.bool().then(|| random.usize(..1 << 32));
            let cursor = Cursor { seq, event_index };
            assert_eq!(Cursor::parse(&cursor.to_string()), Some(cursor));

            let text = String::from_iter((0..random.usize(..4)).filter_map(|_| random.choice(pieces)));
            if let Some(parsed) = Cursor::parse(&text) {
                assert!(parsed.seq < u64::MAX && (parsed.seq > 0 || parsed.event_index.is_none()), "{text}");
            }
        }
    }
}
