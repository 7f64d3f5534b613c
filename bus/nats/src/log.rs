//! The `ledger` service: lets agents, who cannot reach JetStream, read the events that they may see.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use crewbus_protocol::{
    Code, Name, Refusal, Role, ServiceName,
    access::Whoami,
    between::Caller,
    error::success,
    ledger::{Read, Report, Request},
    limits,
    verb::Parsed,
};
use crewbus_replica::{
    Beacon, Stored,
    record::{Entry, Fact},
};
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::{Map, Value, value::RawValue};
use tokio::time::{Instant, timeout_at};

use crate::{Client, Links, Stream, serve_stateless};

/// A page ends after this much of the ledger, even if little of it matched.
const SCANNED_BYTES: usize = 8 * limits::MIB;
/// Or after this long, so that on a busy machine a caller gets a short page before it asks again or gives up.
const SCANNED_FOR: std::time::Duration = std::time::Duration::from_millis(250);

/// A record's facts.
struct Facts {
    service: ServiceName,
    seq: u64,
    facts: Vec<Fact<Map<String, Value>>>,
}

/// Where a reader has got to: past the record `seq`, or past one fact inside it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cursor {
    seq: u64,
    place: Option<usize>,
}

#[derive(Serialize)]
struct Page {
    events: Vec<Box<RawValue>>,
    cursor: String,
    more: bool,
}

struct Reader {
    links: Links,
    stream: Stream,
    access: Client,
    /// The record in which the last full page ended. An import may span many pages, and is decoded once.
    unfinished: Mutex<Option<Arc<Facts>>>,
}

fn unavailable(error: impl Into<anyhow::Error>) -> Refusal {
    Code::Unavailable.because(format!("the ledger cannot be read: {:#}", error.into()))
}

/// Answers `cmd.ledger.*` until it is dropped.
pub async fn serve(links: Links, stream: Stream, quotas: limits::Quotas) -> Result<()> {
    let access = links.client(&stream.workspace, ServiceName::Ledger).await?;
    let reader = &Reader { links, stream, access, unfinished: Mutex::new(None) };
    let answer = |caller, parsed| reader.answer(caller, parsed);
    serve_stateless(&reader.links, &reader.stream.workspace, ServiceName::Ledger, &quotas, answer).await
}

impl Reader {
    async fn answer(&self, caller: Caller, parsed: Parsed<Request>) -> Result<Option<String>, Refusal> {
        match parsed.request {
            Request::Read(read) => self.read(&caller, &read, Instant::now() + parsed.wait).await.map(Some),
            Request::Health(_) => {
                self.viewer(&caller).await?;
                self.health().await.map(Some)
            }
        }
    }

    async fn health(&self) -> Result<String, Refusal> {
        let info = self.stream.info().await.map_err(unavailable)?;
        let number = |value: &Value| value.as_u64().unwrap_or(0);
        Ok(success(&Report {
            broker_version: self.links.ledger.server_info().version,
            fsync: self.links.syncs_always().await,
            replicas: number(&info["config"]["num_replicas"]),
            messages: number(&info["state"]["messages"]),
            bytes: number(&info["state"]["bytes"]),
        }))
    }

    /// The name whose private events the caller may see, or `None` for all of them.
    async fn viewer<'a>(&self, caller: &'a Caller) -> Result<Option<&'a Name>, Refusal> {
        let credential = caller.credential();
        if credential.is_enroller() {
            return Err(Code::Forbidden.because("this credential can only enrol plain agents; use an agent's token"));
        }
        let member = self.access.clone().acting_as(Some(credential.clone())).call(&Whoami {}).await?.member;
        match (member.roles.contains(&Role::Chief), &caller.acted_by) {
            _ if member.tokens == 0 => {
                Err(Code::Unauthenticated.because("this token was revoked; ask the Chief for a new one"))
            }
            _ if member.isolated => {
                Err(Code::Forbidden.because("a judge sees only a submission and its criteria; use `crewbus task show`"))
            }
            (true, None) => Ok(None),
            (true, Some(_)) | (false, None) => Ok(Some(&caller.name)),
            (false, Some(_)) => {
                Err(Code::Forbidden.because("only the Chief reads the log as someone else; read it as yourself"))
            }
        }
    }

    async fn read(&self, caller: &Caller, request: &Read, wait_until: Instant) -> Result<String, Refusal> {
        let viewer = self.viewer(caller).await?;
        let mut cursor = match (&request.cursor, request.since) {
            (Some(text), _) => {
                Cursor::parse(text).ok_or_else(|| Refusal::invalid("cursor", "send back one that the bus gave"))?
            }
            (None, Some(since)) => {
                Cursor { seq: self.stream.seq_before(since).await.map_err(unavailable)?, place: None }
            }
            (None, None) => match request.recent {
                Some(recent) => Cursor {
                    seq: self.stream.last_seq().await.map_err(unavailable)?.saturating_sub(recent),
                    place: None,
                },
                None => Cursor { seq: 0, place: None },
            },
        };
        // A leader's word that it has stored a record may be lost, and then its next beacon says as much.
        let stored = self.links.crew.subscribe(self.stream.beside("stored", "*")).await.map_err(unavailable)?;
        let beacons = self.links.ledger.subscribe(self.stream.beside("beacon", "*")).await.map_err(unavailable)?;
        let mut heads = futures_util::stream::select(
            stored.map(|message| serde_json::from_slice(&message.payload).unwrap_or(0)),
            beacons.map(|message| serde_json::from_slice(&message.payload).map_or(0, |beacon: Beacon| beacon.head)),
        );
        loop {
            let (events, more) = self.scan(&mut cursor, |fact| is_wanted(fact, request, viewer)).await?;
            let mut news = (&mut heads).filter(|head| std::future::ready(*head > cursor.seq));
            if more
                || !events.is_empty()
                || Instant::now() >= wait_until
                || !matches!(timeout_at(wait_until, news.next()).await, Ok(Some(_)))
            {
                return Ok(success(&Page { events, cursor: cursor.to_string(), more }));
            }
        }
    }

    /// Moves the cursor on by a page, and says whether there is more.
    async fn scan(
        &self,
        cursor: &mut Cursor,
        wanted: impl Fn(&Fact<Map<String, Value>>) -> bool,
    ) -> Result<(Vec<Box<RawValue>>, bool), Refusal> {
        let (mut events, mut bytes, mut scanned) = (Vec::new(), 0, 0);
        let began = Instant::now();
        while scanned == 0 || scanned < SCANNED_BYTES && began.elapsed() < SCANNED_FOR {
            let kept = self
                .unfinished
                .lock()
                .expect("no holder panics")
                .take_if(|kept| cursor.place.is_some() && kept.seq == cursor.seq);
            let records = match kept {
                Some(kept) => vec![kept],
                None => {
                    let after = cursor.seq - u64::from(cursor.place.is_some());
                    let stored = self.stream.read("*", after).await.map_err(unavailable)?;
                    scanned += stored.iter().map(|record| record.text.len()).sum::<usize>();
                    stored.iter().map(facts).collect::<Result<_, _>>()?
                }
            };
            if records.is_empty() {
                return Ok((events, false));
            }
            for record in records {
                let first = cursor.place.filter(|_| record.seq == cursor.seq).map_or(0, |place| place + 1);
                for (place, fact) in record.facts.iter().enumerate().skip(first).filter(|(_, fact)| wanted(fact)) {
                    let text = fact.logged(record.service, record.seq, place);
                    bytes += text.len();
                    if bytes > limits::PART_BYTES && !events.is_empty() {
                        *self.unfinished.lock().expect("no holder panics") = Some(record.clone());
                        return Ok((events, true));
                    }
                    events.push(RawValue::from_string(text).map_err(unavailable)?);
                    *cursor = Cursor { seq: record.seq, place: Some(place) };
                }
                *cursor = Cursor { seq: record.seq, place: None };
            }
        }
        Ok((events, true))
    }
}

fn facts(stored: &Stored) -> Result<Arc<Facts>, Refusal> {
    let entries = stored.decode().map_err(unavailable)?.entries.into_iter();
    let facts = entries.filter_map(|entry| if let Entry::Fact(fact) = entry { Some(fact) } else { None }).collect();
    Ok(Arc::new(Facts { service: stored.service, seq: stored.seq, facts }))
}

fn is_wanted(fact: &Fact<Map<String, Value>>, request: &Read, viewer: Option<&Name>) -> bool {
    let kind = fact.event.get("kind").and_then(Value::as_str).unwrap_or_default();
    let begins = |words: &String| kind.strip_prefix(words).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
    let concerns =
        |agent: &String| fact.agent_id == *agent || fact.acted_by.as_ref().is_some_and(|name| name.as_str() == agent);
    fact.audience.as_ref().zip(viewer).is_none_or(|(audience, viewer)| audience.contains(viewer))
        && request.kind.as_ref().is_none_or(begins)
        && request.agent_id.as_ref().is_none_or(concerns)
        && request.since.is_none_or(|since| fact.ts >= since)
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        let (seq, place) = text.split_once('.').map_or((text, None), |(seq, place)| (seq, Some(place)));
        let seq = seq.parse::<i64>().ok().and_then(|seq| u64::try_from(seq).ok())?;
        let place = place.map(str::parse::<u32>).transpose().ok()?;
        Some(Self { seq, place: place.filter(|_| seq > 0).map(|place| place as usize) })
    }
}

impl std::fmt::Display for Cursor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.seq)?;
        self.place.map_or(Ok(()), |place| write!(f, ".{place}"))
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
            let cursor = Cursor { seq: random.u64(1..1 << 63), place: random.bool().then(|| random.usize(..1 << 32)) };
            assert_eq!(Cursor::parse(&cursor.to_string()), Some(cursor));
            let typed = String::from_iter((0..random.usize(..4)).filter_map(|_| random.choice(pieces)));
            if let Some(read) = Cursor::parse(&typed) {
                assert!(read.seq < u64::MAX && (read.seq > 0 || read.place.is_none()), "{typed}");
            }
        }
    }
}
