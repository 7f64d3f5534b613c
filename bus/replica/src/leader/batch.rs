//! All that has been decided for one write.
//!
//! For speed, a batch is built as JSON text. Each entry is serialised once, and the events that are published after the
//! write are cut out of the same text.

use std::ops::Range;

use crewbus_protocol::{Fence, ServiceName, Timestamp};
use serde::Serialize;

use crate::{
    io::Output,
    json::{append_json, to_json},
    record::{Entry, Record, RecordedEvent, log_json},
    service::NewEntry,
};

#[derive(Default)]
pub(super) struct Batch {
    /// The JSON of the entries, each followed by a comma.
    text: Vec<u8>,
    event_count: usize,
    events_to_output: Vec<EventToOutput>,
    pub answers: Vec<NewAnswer>,
    pub has_agent_updates: bool,
    /// The receiver of each service message that it queues.
    pub message_receivers: Vec<ServiceName>,
    pub archived_keys: Vec<String>,
    /// What is released once it is stored.
    pub outputs: Vec<Output>,
    /// It is full, so the next step starts a new batch.
    pub is_closed: bool,
}

/// An event that the driver must be given, because it is public or belongs to a trace.
struct EventToOutput {
    /// Its position among all the events of the batch.
    position: usize,
    /// Where its [`RecordedEvent`] is in the batch's text.
    json: Range<usize>,
    is_public: bool,
    agent_id: String,
    ts: Timestamp,
    trace: Option<String>,
}

/// An answer that is to be remembered for a repeat of its request.
pub(super) struct NewAnswer {
    pub request_key: String,
    pub key_fingerprint: u64,
    /// The time on the deduplication clock.
    pub at_ms: u64,
}

impl Batch {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { text: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Whether it has no entries. It may still have outputs.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    fn write_text(&mut self, text: &str) {
        self.text.extend_from_slice(text.as_bytes());
    }

    fn write_json(&mut self, value: &impl Serialize) {
        append_json(&mut self.text, value);
    }

    /// `event_json` is the buffer that the entry points into, if it is an event.
    pub fn add(&mut self, entry: NewEntry, event_json: &[u8]) {
        match entry {
            Entry::Event(recorded) => return self.add_event(recorded, event_json),
            Entry::Announced(_) => self.has_agent_updates = true,
            Entry::MessageQueued { to, .. } => self.message_receivers.push(to),
            _ => {}
        }
        self.write_json(&entry);
        self.write_text(",");
    }

    /// Adds an [`Entry::Event`] around an event that is JSON already.
    fn add_event(&mut self, recorded: RecordedEvent<Range<usize>>, event_json: &[u8]) {
        let RecordedEvent { ts, agent_id, acted_by, audience, trace, event: event_range } = recorded;
        let header = RecordedEvent { ts, agent_id, acted_by, audience, trace, event: () };

        self.write_text(r#"{"fact":"#);
        let start = self.text.len();
        // The header ends in `"event":null}`. The real event replaces that null.
        self.write_json(&header);
        self.text.truncate(self.text.len() - "null}".len());
        self.text.extend_from_slice(&event_json[event_range]);
        self.write_text("}");
        let end = self.text.len();
        self.write_text("},");

        let is_public = header.audience.is_none();
        if is_public || header.trace.is_some() {
            self.events_to_output.push(EventToOutput {
                position: self.event_count,
                json: start..end,
                is_public,
                agent_id: header.agent_id,
                ts,
                trace: header.trace,
            });
        }
        self.event_count += 1;
    }

    /// Adds an [`Entry::Answered`]. It is written by hand, since building that type would parse the reply again.
    pub fn add_answer(&mut self, answer: NewAnswer, digest: &str, reply: &str, grant: Option<Fence>) {
        self.write_text(r#"{"answered":{"ticket":"#);
        self.write_json(&answer.request_key);
        self.write_text(r#","digest":"#);
        self.write_json(&digest);
        self.write_text(r#","reply":"#);
        self.write_text(reply);
        self.write_text(r#","grant":"#);
        self.write_json(&grant);
        self.write_text(r#","at_ms":"#);
        self.write_json(&answer.at_ms);
        self.write_text("}},");
        self.answers.push(answer);
    }

    /// The JSON of `header`, with this batch's entries in its empty list.
    pub fn to_record_json(&self, header: &Record<[(); 0]>) -> String {
        let header_json = to_json(header);
        let entries = self.text.strip_suffix(b",").unwrap_or_default();
        let entries = str::from_utf8(entries).expect("JSON is UTF-8");
        [header_json.trim_end_matches("]}"), entries, "]}"].concat()
    }

    /// Adds all that may go out now that the batch is stored at `seq` to `outputs`. Replies come before events.
    pub fn release(self, service: ServiceName, seq: u64, outputs: &mut Vec<Output>) {
        outputs.reserve(self.outputs.len() + self.events_to_output.len() + 1);
        outputs.extend(self.outputs);

        let text = String::from_utf8(self.text).expect("JSON is UTF-8");
        for event in self.events_to_output {
            let json = log_json(&text[event.json], service, seq, event.position);
            // The JSON begins `{"kind":"<kind>"`.
            let kind = json.split('"').nth(3).expect("an event begins with its kind").to_owned();
            let body = if event.is_public { Some(json) } else { None };
            outputs.push(Output::Event { kind, body, agent_id: event.agent_id, ts: event.ts, trace: event.trace });
        }
    }
}
