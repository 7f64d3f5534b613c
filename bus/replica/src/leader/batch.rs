//! What has been decided for one write. Each entry becomes text once, and its public event is cut from that text.

use std::ops::Range;

use crewbus_protocol::{Fence, ServiceName, Timestamp};
use serde::Serialize;

use crate::{
    Output,
    record::{Entry, Fact, Record, logged, to_json},
};

#[derive(Default)]
pub(super) struct Batch {
    /// The entries, each followed by a comma.
    text: Vec<u8>,
    facts: usize,
    events: Vec<Announcement>,
    pub answers: Vec<Given>,
    pub has_news: bool,
    pub told: Vec<ServiceName>,
    pub closed: bool,
    pub finished: Vec<String>,
    pub outputs: Vec<Output>,
}

/// A fact that is public, or belongs to a trace.
struct Announcement {
    place: usize,
    text: Range<usize>,
    is_public: bool,
    agent_id: String,
    ts: Timestamp,
    trace: Option<String>,
}

/// An answer that is to be remembered.
pub(super) struct Given {
    pub ticket: String,
    pub mark: u64,
    pub at_ms: u64,
}

impl Batch {
    pub fn with_room_for(bytes: usize) -> Self {
        Self { text: Vec::with_capacity(2 * bytes), ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    fn write(&mut self, before: &str, value: &impl Serialize) -> &mut Self {
        self.text.extend(before.as_bytes());
        serde_json::to_writer(&mut self.text, value).expect("entries are plain data");
        self
    }

    pub fn add<Event: Serialize>(&mut self, entry: Entry<Event>) {
        let start = self.bytes();
        self.write("", &entry).text.push(b',');
        match entry {
            Entry::Fact(Fact { ts, agent_id, audience, trace, .. }) => {
                let (text, is_public) = (start + r#"{"fact":"#.len()..self.bytes() - "},".len(), audience.is_none());
                if is_public || trace.is_some() {
                    self.events.push(Announcement { place: self.facts, text, is_public, agent_id, ts, trace });
                }
                self.facts += 1;
            }
            Entry::Announced(_) => self.has_news = true,
            Entry::Told { to, .. } => self.told.push(to),
            _ => {}
        }
    }

    /// Adds an [`Entry::Answered`]. Going through that type would parse the reply again.
    pub fn add_answer(&mut self, given: Given, digest: &str, reply: &str, grant: Option<Fence>) {
        self.write(r#"{"answered":{"ticket":"#, &given.ticket).write(r#","digest":"#, &digest);
        self.text.extend(br#","reply":"#);
        self.text.extend(reply.as_bytes());
        self.write(r#","grant":"#, &grant).write(r#","at_ms":"#, &given.at_ms).text.extend(b"}},");
        self.answers.push(given);
    }

    /// `record` has no entries of its own.
    pub fn to_record(&self, record: &Record<[(); 0]>) -> String {
        let entries = self.text.strip_suffix(b",").unwrap_or_default();
        [to_json(record).trim_end_matches("]}"), str::from_utf8(entries).expect("JSON is text"), "]}"].concat()
    }

    /// All that may go out now that it is stored at `seq`. Replies come first.
    pub fn into_outputs(self, service: ServiceName, seq: u64) -> impl Iterator<Item = Output> {
        let text = String::from_utf8(self.text).expect("JSON is text");
        let events = self.events.into_iter().map(move |event| {
            let Announcement { place, is_public, agent_id, ts, trace, .. } = event;
            let body = logged(&text[event.text], service, seq, place);
            let kind = body.split('"').nth(3).expect("an event begins with its kind").to_owned();
            Output::Event { kind, body: is_public.then_some(body), agent_id, ts, trace }
        });
        self.outputs.into_iter().chain(events)
    }
}
