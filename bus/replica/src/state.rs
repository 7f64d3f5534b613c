//! What a service's records add up to, apart from the service's own state.

use std::collections::BTreeMap;

use crewbus_protocol::{ServiceName, fingerprint};
use serde::Serialize;

use crate::{
    archive::ArchivedItem,
    crew::Crew,
    dedup::{Dedup, PendingRequest},
    dyn_service::DynState,
    error::LedgerError,
    head::Head,
    outbox::Outbox,
    record::{Entry, StoredRecord},
};

/// The state that a replica keeps for every service alike. `snapshot.rs` saves and loads it.
#[derive(Default, Serialize)]
pub(crate) struct ReplicaState {
    pub crew: Crew,
    pub dedup: Dedup,
    /// By receiver.
    pub outboxes: BTreeMap<ServiceName, Outbox>,
    /// For each sender, the number of its last message that has been applied here.
    #[serde(rename = "heard")]
    pub applied_messages: BTreeMap<ServiceName, u64>,
    /// For each followed service, the sequence up to which its records have been read.
    pub cursors: BTreeMap<ServiceName, u64>,
}

impl ReplicaState {
    pub fn cursor(&self, followed: ServiceName) -> u64 {
        self.cursors.get(&followed).copied().unwrap_or(0)
    }

    pub fn apply<E>(&mut self, entry: &Entry<E>) {
        match entry {
            // An event changes only the service's own state.
            Entry::Event(_) => {}
            Entry::Announced(update) => self.crew.apply(update),
            Entry::Followed { from, seq, updates } => {
                self.cursors.insert(*from, *seq);
                for update in updates {
                    self.crew.apply(update);
                }
            }
            Entry::Pending { request_key, digest, forwarded_by } => {
                let pending = PendingRequest { digest: digest.clone(), forwarded_by: forwarded_by.clone() };
                self.dedup.pending.insert(request_key.clone(), pending);
            }
            Entry::Settled { request_key } => {
                self.dedup.pending.remove(request_key);
            }
            // Where an answer is stored is known only once its record is made. It is remembered then.
            Entry::Answered { .. } => {}
            Entry::MessageQueued { to, message } => self.outboxes.entry(*to).or_default().push(message.clone()),
            Entry::MessagesAcked { to, up_to } => self.outboxes.entry(*to).or_default().ack(*up_to),
            Entry::MessageApplied { from, number } => {
                self.applied_messages.insert(*from, *number);
            }
        }
    }

    /// Applies the record that follows `head` to this state and to the service's, and moves `head` on to it. Returns
    /// the items that the record archives. After an error, part of the record may have been applied.
    pub fn replay(
        &mut self,
        service: &mut dyn DynState,
        head: &mut Head,
        stored: &StoredRecord,
    ) -> Result<Vec<ArchivedItem>, LedgerError> {
        let record = stored.decode_raw()?;
        if record.prev != head.hash {
            let why =
                format!("it does not follow record {}, so one of them was altered or one between is missing", head.seq);
            return Err(LedgerError::damaged(stored.describe(), why));
        }

        let mut archived = Vec::new();
        for entry in &record.entries {
            self.apply(entry);
            match entry {
                Entry::Event(recorded) => match service.replay_event(recorded.event, recorded.ts) {
                    Ok(items) => archived.extend(items),
                    Err(error) => return Err(LedgerError::damaged(stored.describe(), error)),
                },
                Entry::Answered { request_key, at_ms, .. } => {
                    self.dedup.remember(request_key, fingerprint(request_key), head.seq, *at_ms);
                }
                Entry::Announced(_) => head.last_update_seq = stored.seq,
                _ => {}
            }
        }
        head.advance(stored.seq, &stored.text, record.epoch);
        Ok(archived)
    }
}
