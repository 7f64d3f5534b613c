//! Which requests have been answered, and which wait for another service.
//!
//! An answer stays in the record that stored it. Memory has only a fingerprint of the ticket and where that record is,
//! so a busy crew's last ten minutes weigh little, in memory or in a snapshot.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{Fence, ServiceName, fingerprint, limits};
use foldhash::HashMap;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{Fault, Stored, record::Entry};

const MINUTE_MS: u64 = 60_000;
const WINDOW_MINUTES: u64 = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub(crate) digest: String,
    pub(crate) reply: Box<RawValue>,
    pub(crate) grant: Option<Fence>,
}

/// By ticket.
pub type Answers = BTreeMap<String, Answer>;

impl Stored {
    pub fn answers(&self) -> Result<Answers, Fault> {
        let answer = |entry| match entry {
            Entry::Answered { ticket, digest, reply, grant, .. } => Some((ticket, Answer { digest, reply, grant })),
            _ => None,
        };
        Ok(self.decode::<IgnoredAny>()?.entries.into_iter().filter_map(answer).collect())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pending {
    /// Empty if the request had no id, and so needs no remembering.
    pub digest: String,
    pub asker: Option<(ServiceName, String)>,
}

/// A ticket's fingerprint, the record that its answer's record follows, and the minute of the answer.
#[derive(Debug, Serialize, Deserialize)]
struct Note(u64, u64, u64);

/// Its clock runs only while the service has a leader, so neither an outage nor a clock's jump shortens the window.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Dedup {
    pub pending: BTreeMap<String, Pending>,
    by_caller: BTreeMap<String, VecDeque<Note>>,
    pub clock_ms: u64,
    #[serde(skip)]
    places: HashMap<u64, u64>,
}

impl Dedup {
    /// The answer for this fingerprint is in the record that follows the one given.
    pub fn place(&self, mark: u64) -> Option<u64> {
        self.places.get(&mark).copied()
    }

    pub fn remembers(&self, ticket: &str) -> bool {
        self.place(fingerprint(ticket)).is_some()
    }

    /// `mark` is the ticket's fingerprint.
    pub fn remember(&mut self, ticket: &str, mark: u64, after: u64, at_ms: u64) {
        let minute = at_ms / MINUTE_MS;
        if minute > self.clock_ms / MINUTE_MS {
            self.by_caller.retain(|_, notes| {
                while let Some(Note(old, ..)) = notes.pop_front_if(|Note(.., then)| *then + WINDOW_MINUTES < minute) {
                    self.places.remove(&old);
                }
                !notes.is_empty()
            });
        }
        self.clock_ms = at_ms;
        let caller = ticket.split('/').next().unwrap_or_default();
        let notes = match self.by_caller.get_mut(caller) {
            Some(notes) => notes,
            None => self.by_caller.entry(caller.to_owned()).or_default(),
        };
        if notes.len() > limits::REMEMBERED_REQUESTS
            && let Some(Note(old, ..)) = notes.pop_front()
        {
            self.places.remove(&old);
        }
        notes.push_back(Note(mark, after, minute));
        self.places.insert(mark, after);
    }

    pub fn reindex(&mut self) {
        self.places.reserve(self.by_caller.values().map(VecDeque::len).sum());
        self.places.extend(self.by_caller.values().flatten().map(|Note(mark, after, _)| (*mark, *after)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remember(dedup: &mut Dedup, ticket: &str, at_ms: u64) {
        dedup.remember(ticket, fingerprint(ticket), 0, at_ms);
    }

    #[test]
    fn an_answer_outlasts_a_thousand_further_requests_of_its_own_caller() {
        let mut dedup = Dedup::default();
        remember(&mut dedup, "bo/first", 0);
        (0..=1000).for_each(|n| remember(&mut dedup, &format!("ana/{n}"), 0));
        assert!(dedup.remembers("ana/0"));
        remember(&mut dedup, "ana/last", 0);
        assert!(!dedup.remembers("ana/0"));
        assert!(dedup.remembers("bo/first"));
    }

    #[test]
    fn an_answer_outlasts_ten_minutes() {
        let mut dedup = Dedup::default();
        remember(&mut dedup, "ana/1", 59_999);
        remember(&mut dedup, "bo/1", 659_999);
        assert!(dedup.remembers("ana/1"));
        remember(&mut dedup, "bo/2", 660_000);
        assert!(!dedup.remembers("ana/1"));
        assert!(!dedup.by_caller.contains_key("ana"));
    }
}
