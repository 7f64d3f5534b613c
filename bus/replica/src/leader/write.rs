//! Writes the oldest batch to the ledger, retries until its fate is known, and then releases its outputs.

use std::time::Duration;

use serde_json::value::RawValue;

use super::{
    Lost, Turn,
    batch::Batch,
    write_queue::{InFlightWrite, WriteStage},
};
use crate::{
    io::{Output, WriteResult},
    record::{FORMAT, Record, StoredRecord},
    snapshot,
    standby::Vacancy,
    time::Now,
};

/// A write that takes longer than this proves nothing, since whatever delayed it may have delayed renewals too.
const LATE_WRITE_THRESHOLD: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(50);
const RETRY_DELAY_AFTER_REFUSAL: Duration = Duration::from_millis(500);
/// The records between two snapshots are at least this many times the size of a snapshot.
const RECORD_BYTES_PER_SNAPSHOT_BYTE: usize = 3;

impl Turn<'_> {
    /// Starts the next write, or the next try of the current one if that is due.
    pub(super) fn start_write(&mut self) {
        if self.leader.writes.in_flight.is_none() && !self.leader.writes.batches.is_empty() {
            self.leader.writes.in_flight = Some(self.prepare_write());
        }
        let Some(write) = &mut self.leader.writes.in_flight else { return };
        let is_due = matches!(write.stage, WriteStage::SendAt(at) if at <= self.now.monotonic);
        if !is_due {
            return;
        }

        let id = self.core.next_operation_id();
        let expected = self.core.head.seq;
        write.stage = WriteStage::Sent(id);
        self.core.outputs.push(match &write.record_json {
            Some(json) => Output::Append { id, expected, text: json.clone() },
            None => Output::Barrier { id, expected },
        });
    }

    /// Takes the oldest batch off the queue, and turns it into a record or a barrier.
    fn prepare_write(&mut self) -> InFlightWrite {
        if self.leader.writes.batches.back().is_some_and(|newest| !newest.is_empty()) {
            self.record_acks();
        }
        let batch = self.leader.writes.batches.pop_front().expect("the caller checked that there is a batch");
        self.leader.writes.last_batch_bytes = batch.bytes().min(self.core.settings.max_batch_bytes);

        // Now it is known which record these answers will follow.
        for answer in &batch.answers {
            let after_seq = self.core.head.seq;
            self.core.state.dedup.remember(&answer.request_key, answer.key_fingerprint, after_seq, answer.at_ms);
        }

        let mut record_json = None;
        let mut snapshot_state = None;
        let is_takeover = !self.leader.is_established();
        if is_takeover || !batch.is_empty() {
            record_json = Some(batch.to_record_json(&self.next_record_header()));
            snapshot_state = self.state_if_snapshot_due(batch.bytes());
        }
        InFlightWrite {
            batch,
            record_json,
            snapshot_state,
            began_at: self.now,
            interruptions_at_start: self.leader.writes.interruptions,
            failed_tries: 0,
            stage: WriteStage::SendAt(Duration::ZERO),
        }
    }

    fn next_record_header(&self) -> Record<[(); 0]> {
        Record {
            format: FORMAT,
            epoch: self.leader.epoch,
            batch: self.leader.writes.records_stored,
            leader: self.core.replica_name.clone(),
            prev: self.core.head.hash.clone(),
            entries: [],
        }
    }

    /// The state as of the newest record, if a snapshot is due. `uncounted_bytes` is the size of that record if the
    /// head does not include it yet.
    fn state_if_snapshot_due(&self, uncounted_bytes: usize) -> Option<Box<RawValue>> {
        let head = &self.core.head;
        let threshold =
            self.core.settings.snapshot_after_bytes.max(RECORD_BYTES_PER_SNAPSHOT_BYTE * head.last_snapshot_bytes);
        let is_due = head.bytes_since_snapshot + uncounted_bytes > threshold;
        // The state in memory matches that record only if nothing has been decided since.
        if is_due && self.leader.writes.batches.iter().all(Batch::is_empty) {
            return Some(snapshot::state_json(self.service.state(), &self.core.state));
        }
        None
    }

    pub(super) fn receive_write_result(&mut self, write_id: u64, result: WriteResult) -> Option<Lost> {
        let write = self.leader.writes.in_flight.as_mut()?;
        if write.stage != WriteStage::Sent(write_id) {
            return None;
        }
        match result {
            WriteResult::StoredAt(seq) => self.commit(seq),
            // A barrier stores no record, so the record that it conflicts with is another leader's.
            WriteResult::Conflict if write.record_json.is_none() => return Some(Lost::Leadership),
            WriteResult::Conflict => {
                write.stage = WriteStage::CheckingConflict(self.core.start_read_after_head());
                self.log_conflict();
            }
            WriteResult::Unknown => self.retry_write_after(RETRY_DELAY, "the broker did not confirm it"),
            WriteResult::Refused(why) => {
                self.retry_write_after(RETRY_DELAY_AFTER_REFUSAL, &why);
                self.leader.writes.broker_refusal = Some(why);
            }
        }
        None
    }

    fn log_conflict(&mut self) {
        // Two processes that start together both try the takeover, so a conflict there is routine.
        if self.leader.is_established() && self.leader.conflict_log.should_log(self.now) {
            tracing::info!(
                "a write of {} after record {} met a conflict; checking whether an earlier try was stored",
                self.core.info.name,
                self.core.head.seq
            );
        }
    }

    /// Takes the records that were read after a conflict. The first is either this write or a rival's.
    pub(super) fn receive_conflict_check(&mut self, result: Result<Vec<StoredRecord>, String>) -> Option<Lost> {
        let write = self.leader.writes.in_flight.as_ref()?;
        match result.as_deref() {
            Ok([next, ..]) if write.record_json.as_ref() == Some(&next.text) => self.commit(next.seq),
            Ok([_, ..]) if self.leader.is_established() => return Some(Lost::Leadership),
            Ok([_, ..]) => return Some(Lost::Takeover),
            Ok([]) => self.retry_write_after(RETRY_DELAY, "the record that it conflicts with was not found"),
            Err(why) => self.retry_write_after(RETRY_DELAY, why),
        }
        None
    }

    fn retry_write_after(&mut self, delay: Duration, why: &str) {
        let write = self.leader.writes.in_flight.as_mut().expect("the caller checked that a write is in flight");
        write.stage = WriteStage::SendAt(self.now.monotonic + delay);
        write.failed_tries = write.failed_tries.saturating_add(1);

        let service = self.core.info.name;
        if write.failed_tries == 1 {
            tracing::warn!("a write of {service} to the ledger failed, and will be retried until it succeeds: {why}");
        } else {
            tracing::debug!("try {} of a write of {service} failed: {why}", write.failed_tries);
        }
    }

    /// Finishes the write in flight, which the broker has stored at `seq`.
    fn commit(&mut self, seq: u64) {
        let write = self.leader.writes.in_flight.take().expect("the caller checked that a write is in flight");
        let InFlightWrite { batch, record_json, mut snapshot_state, .. } = write;
        self.leader.writes.broker_refusal = None;
        if write.failed_tries > 0 {
            tracing::info!(
                "{} writes to the ledger again, after {} failed tries",
                self.core.info.name,
                write.failed_tries
            );
        }
        self.update_proof(write.began_at, write.interruptions_at_start);

        if let Some(json) = &record_json {
            self.advance_head(&batch, seq, json);
            // The messages between this record and the one before count towards a snapshot, and are known only now.
            if snapshot_state.is_none() {
                snapshot_state = self.state_if_snapshot_due(0);
            }
        }

        for receiver in &batch.message_receivers {
            self.leader.outbox_senders.note_stored_message(*receiver);
        }
        batch.release(self.core.info.name, seq, &mut self.core.outputs);
        if record_json.is_some() {
            self.core.outputs.push(Output::RecordStored(seq));
        }
        if let Some(state) = snapshot_state {
            self.core.save_snapshot(state);
        }
    }

    /// Takes a successful write as proof of leadership, unless it was late or was interrupted.
    fn update_proof(&mut self, began_at: Now, interruptions_at_start: u64) {
        let elapsed = self.now.monotonic - began_at.monotonic;
        if elapsed > LATE_WRITE_THRESHOLD {
            self.log_late_write(elapsed);
            self.leader.writes.require_new_proof();
            return;
        }
        if interruptions_at_start != self.leader.writes.interruptions {
            return;
        }

        // This is the first proof since the takeover or an interruption, during which holders could not renew.
        if self.leader.writes.proven_at.is_none() {
            self.service.restart_countdowns(self.now);
        }
        self.leader.writes.proven_at = Some(began_at);
    }

    fn log_late_write(&mut self, elapsed: Duration) {
        // A takeover starts the countdowns anyway, and is often slow while the broker is starting.
        if self.leader.is_established() && self.leader.late_write_log.should_log(self.now) {
            tracing::warn!(
                "a write of {} to the ledger took {elapsed:.1?}; its countdowns restart, so nothing expires early",
                self.core.info.name
            );
        }
    }

    /// Notes that a batch is stored at `seq` as the record `json`.
    fn advance_head(&mut self, batch: &Batch, seq: u64, json: &str) {
        let is_takeover = !self.leader.is_established();
        self.leader.writes.records_stored += 1;
        if is_takeover {
            self.log_takeover();
        }

        for answer in &batch.answers {
            self.leader.repeats.note_stored_answer(answer.key_fingerprint, self.core.head.seq);
        }
        self.core.head.advance(seq, json, self.leader.epoch);
        if batch.has_agent_updates {
            self.core.head.last_update_seq = seq;
        }

        if self.core.info.archives {
            let mut items = Vec::new();
            for key in &batch.archived_keys {
                // A key that was archived twice may be gone the second time, because the index has its latest JSON.
                if let Some(json) = self.leader.unstored_archive.get(key) {
                    items.push((key.clone(), json.clone()));
                }
            }
            self.core.outputs.push(Output::Archive { seq, items });
        }

        // This beacon goes out before the replies, so followers learn of an update before the caller who caused it can
        // act on it. Standbys learn of a takeover in the same way.
        if batch.has_agent_updates || is_takeover {
            self.send_beacon();
        }
    }

    fn log_takeover(&self) {
        let service = self.core.info.name;
        let epoch = self.leader.epoch;
        match self.leader.vacancy {
            Vacancy::NobodyListens => tracing::debug!("this process now leads {service}, in epoch {epoch}"),
            Vacancy::LeaderTimedOut => {
                tracing::info!("this process now leads {service}, in epoch {epoch}, since its leader went silent");
            }
        }
    }
}
