//! Deduplication: which requests have been answered, and which wait for another service.
//!
//! A request is known by its *request key*, which is `<caller>/<request_id>`. Its answer stays in the record that
//! stored it. Memory holds only a fingerprint of the key and where that record is, so even a busy crew's last ten
//! minutes take little room, in memory or in a snapshot.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{Fence, fingerprint, limits};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    error::LedgerError,
    record::{Entry, Forwarder, StoredRecord},
};

const MS_PER_MINUTE: u64 = 60_000;
/// An answer is remembered for at least this long, unless its caller sends too many further requests.
const REMEMBERED_MINUTES: u64 = 10;

/// The stored answer to a request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    /// The digest of the request's body, which distinguishes a repeat from another request that reuses the id.
    pub(crate) digest: String,
    pub(crate) reply: Box<RawValue>,
    /// The fence of the lease or the claim that the reply granted.
    pub(crate) grant: Option<Fence>,
}

/// Stored answers, by request key.
pub type Answers = BTreeMap<String, Answer>;

impl StoredRecord {
    /// The answers in this record.
    pub fn answers(&self) -> Result<Answers, LedgerError> {
        let mut answers = Answers::new();
        for entry in self.decode_raw()?.entries {
            if let Entry::Answered { request_key, digest, reply, grant, .. } = entry {
                answers.insert(request_key, Answer { digest, reply, grant });
            }
        }
        Ok(answers)
    }
}

/// A request whose answer waits for another service.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PendingRequest {
    /// The digest of its body. It is empty if the answer need not be remembered, as for a request with no id.
    pub digest: String,
    #[serde(rename = "asker")]
    pub forwarded_by: Option<Forwarder>,
}

/// Where one answer is stored. To keep snapshots small, it is saved as an array of its three fields.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(u64, u64, u64)", into = "(u64, u64, u64)")]
struct AnswerLocation {
    key_fingerprint: u64,
    /// The answer is in the service's first record after this sequence.
    after_seq: u64,
    /// When it was given, on the deduplication clock.
    minute: u64,
}

impl From<(u64, u64, u64)> for AnswerLocation {
    fn from((key_fingerprint, after_seq, minute): (u64, u64, u64)) -> Self {
        Self { key_fingerprint, after_seq, minute }
    }
}

impl From<AnswerLocation> for (u64, u64, u64) {
    fn from(location: AnswerLocation) -> Self {
        (location.key_fingerprint, location.after_seq, location.minute)
    }
}

/// The requests that a repeat could refer to.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Dedup {
    /// By request key.
    pub pending: BTreeMap<String, PendingRequest>,
    /// Each caller's answers, oldest first.
    by_caller: BTreeMap<String, VecDeque<AnswerLocation>>,
    /// The deduplication clock, as of the last answer. It runs only while the service has a leader, so neither an
    /// outage nor a jump of the wall clock shortens the time for which an answer is remembered.
    pub clock_ms: u64,
    /// An index of `by_caller`.
    #[serde(skip)]
    after_seq_by_fingerprint: HashMap<u64, u64>,
}

impl Dedup {
    /// Finds the answer for a request key. It is in the service's first record after the sequence that this returns.
    pub fn find_answer(&self, key_fingerprint: u64) -> Option<u64> {
        self.after_seq_by_fingerprint.get(&key_fingerprint).copied()
    }

    pub fn remembers(&self, request_key: &str) -> bool {
        self.find_answer(fingerprint(request_key)).is_some()
    }

    /// Notes that a request was answered at `at_ms`, in the record that follows `after_seq`.
    pub fn remember(&mut self, request_key: &str, key_fingerprint: u64, after_seq: u64, at_ms: u64) {
        let minute = at_ms / MS_PER_MINUTE;
        if minute > self.clock_ms / MS_PER_MINUTE {
            self.forget_expired(minute);
        }
        self.clock_ms = at_ms;

        let caller = request_key.split('/').next().unwrap_or_default();
        // `entry` alone would allocate the caller's name for every request.
        let locations = match self.by_caller.get_mut(caller) {
            Some(locations) => locations,
            None => self.by_caller.entry(caller.to_owned()).or_default(),
        };
        if locations.len() > limits::MAX_REMEMBERED_REQUESTS
            && let Some(oldest) = locations.pop_front()
        {
            self.after_seq_by_fingerprint.remove(&oldest.key_fingerprint);
        }
        locations.push_back(AnswerLocation { key_fingerprint, after_seq, minute });
        self.after_seq_by_fingerprint.insert(key_fingerprint, after_seq);
    }

    fn forget_expired(&mut self, current_minute: u64) {
        for locations in self.by_caller.values_mut() {
            while let Some(expired) = locations.pop_front_if(|it| it.minute + REMEMBERED_MINUTES < current_minute) {
                self.after_seq_by_fingerprint.remove(&expired.key_fingerprint);
            }
        }
        self.by_caller.retain(|_, locations| !locations.is_empty());
    }

    /// Fills the index, which a snapshot leaves out.
    pub fn rebuild_index(&mut self) {
        let answer_count = self.by_caller.values().map(VecDeque::len).sum();
        self.after_seq_by_fingerprint.reserve(answer_count);
        for location in self.by_caller.values().flatten() {
            self.after_seq_by_fingerprint.insert(location.key_fingerprint, location.after_seq);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remember(dedup: &mut Dedup, request_key: &str, at_ms: u64) {
        dedup.remember(request_key, fingerprint(request_key), 0, at_ms);
    }

    #[test]
    fn an_answer_outlasts_a_thousand_further_requests_of_its_own_caller() {
        let mut dedup = Dedup::default();
        remember(&mut dedup, "bo/first", 0);
        for number in 0..=1000 {
            remember(&mut dedup, &format!("ana/{number}"), 0);
        }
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
