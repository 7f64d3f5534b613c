//! All that a service's records add up to.

use std::collections::BTreeMap;

use crewbus_protocol::{ServiceName, fingerprint, sha256};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    Crew, Effects, Fault, Service, Stored,
    dedup::{Dedup, Pending},
    outbox::Outbox,
    record::Entry,
    snapshot::Snapshot,
};

/// The broker finds a service's next record by reading all that lies between, so each such message counts for this much.
const PASSED_BYTES: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State<S> {
    pub service: S,
    pub crew: Crew,
    pub dedup: Dedup,
    pub outboxes: BTreeMap<ServiceName, Outbox>,
    /// The highest tell applied from each sender.
    pub heard: BTreeMap<ServiceName, u64>,
    /// How far each followed service's records have been read.
    pub cursors: BTreeMap<ServiceName, u64>,
}

/// The last record known to be stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Head {
    pub seq: u64,
    pub hash: String,
    pub epoch: u64,
    /// The last record with news in it.
    pub news: u64,
    /// The size of the records since the last snapshot, and of the messages between them.
    #[serde(skip)]
    pub bytes_since_snapshot: usize,
    #[serde(skip)]
    pub snapshot_bytes: usize,
}

impl<S: Service> State<S> {
    pub fn restore(snapshot: &str) -> Result<(Self, Head), Fault> {
        let Snapshot { head, mut state, .. } = Snapshot::<Self>::read(snapshot)?;
        state.service.reindex();
        state.dedup.reindex();
        Ok((state, Head { snapshot_bytes: snapshot.len(), ..head }))
    }

    pub fn to_raw(&self) -> Box<RawValue> {
        to_raw_value(self).expect("state is plain data with string keys")
    }

    pub fn apply(&mut self, entry: &Entry<S::Event>, effects: &mut Effects<S::Timer>) {
        match entry {
            Entry::Fact(fact) => self.service.apply(&fact.event, fact.ts, effects),
            Entry::Announced(news) => self.crew.learn(news),
            Entry::Followed { from, seq, news } => {
                self.cursors.insert(*from, *seq);
                news.iter().for_each(|news| self.crew.learn(news));
            }
            Entry::Pending { ticket, digest, asker } => {
                self.dedup.pending.insert(ticket.clone(), Pending { digest: digest.clone(), asker: asker.clone() });
            }
            Entry::Settled { ticket } => _ = self.dedup.pending.remove(ticket),
            // Where an answer is stored is known only once its record is made.
            Entry::Answered { .. } => {}
            Entry::Told { to, tell } => self.outboxes.entry(*to).or_default().push(tell.clone()),
            Entry::Acked { to, n } => self.outboxes.entry(*to).or_default().ack(*n),
            Entry::Heard { from, n } => _ = self.heard.insert(*from, *n),
        }
    }

    /// Applies the record that follows `head`, and gives what it finished.
    pub fn replay(&mut self, head: &mut Head, stored: &Stored) -> Result<Vec<(String, String)>, Fault> {
        let record = stored.decode::<S::Event>()?;
        if record.prev != head.hash {
            let why =
                format!("it does not follow record {}, so one of them was altered or one between is missing", head.seq);
            return Err(Fault::Damaged { what: format!("record {}", stored.seq), why });
        }
        let mut effects = Effects::default();
        for entry in &record.entries {
            self.apply(entry, &mut effects);
            if let Entry::Answered { ticket, at_ms, .. } = entry {
                self.dedup.remember(ticket, fingerprint(ticket), head.seq, *at_ms);
            }
        }
        let has_news = record.entries.iter().any(|entry| matches!(entry, Entry::Announced(_)));
        head.advance(stored.seq, &stored.text, record.epoch, has_news);
        Ok(effects.finished)
    }
}

impl Head {
    pub fn advance(&mut self, seq: u64, text: &str, epoch: u64, has_news: bool) {
        let passed = seq.saturating_sub(self.seq + 1) as usize;
        self.bytes_since_snapshot += text.len() + passed * PASSED_BYTES;
        (self.seq, self.hash, self.epoch) = (seq, sha256(text), epoch);
        if has_news {
            self.news = seq;
        }
    }
}
