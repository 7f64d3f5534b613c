//! The batches that wait to be written, and the one write that is in flight.
//!
//! Every write is conditional on the service's last record, so a write that succeeds proves that this replica still led
//! when the write began. A batch with no entries is written as a *barrier*, which gives that proof and stores no
//! record.

use std::{collections::VecDeque, time::Duration};

use serde_json::value::RawValue;

use super::batch::Batch;
use crate::time::Now;

/// With more batches than this waiting to be written, new requests get `unavailable`.
const MAX_QUEUED_BATCHES: usize = 64;
/// The same happens with more replies and other outputs than this in the newest batch.
const MAX_BATCH_OUTPUTS: usize = 100_000;
/// The same happens once a write has been in flight for this long.
const STUCK_WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// The write that has begun and has not yet succeeded.
pub(super) struct InFlightWrite {
    pub batch: Batch,
    /// The record, or `None` for a barrier. Every try sends the same text.
    pub record_json: Option<String>,
    /// The state as of this record, if a snapshot is due.
    pub snapshot_state: Option<Box<RawValue>>,
    pub began_at: Now,
    /// What [`WriteQueue::interruptions`] was when it began.
    pub interruptions_at_start: u64,
    pub failed_tries: u32,
    pub stage: WriteStage,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteStage {
    /// The next try is due at this time on the monotonic clock.
    SendAt(Duration),
    /// A try with this id has been sent.
    Sent(u64),
    /// After a conflict, a read with this id is fetching the next record, to see whether an earlier try stored it.
    CheckingConflict(u64),
}

pub(super) struct WriteQueue {
    pub in_flight: Option<InFlightWrite>,
    /// The batches whose write has not begun, oldest first.
    pub batches: VecDeque<Batch>,
    /// How many records have been stored in this epoch.
    pub records_stored: u64,
    /// How often [`Self::require_new_proof`] has been called.
    pub interruptions: u64,
    /// When the last successful write began, unless there has been an interruption since.
    pub proven_at: Option<Now>,
    /// The size of the last batch, which is the best guess at the next one's.
    pub last_batch_bytes: usize,
    /// Why the broker has refused the write that is in flight.
    pub broker_refusal: Option<String>,
}

impl WriteQueue {
    /// The first batch is the takeover. It is stored as a record even though it is empty.
    pub fn new() -> Self {
        Self {
            in_flight: None,
            batches: VecDeque::from([Batch::default()]),
            records_stored: 0,
            interruptions: 0,
            proven_at: None,
            last_batch_bytes: 0,
            broker_refusal: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.is_some() || !self.batches.is_empty()
    }

    /// It is called when renewals may have been lost, or a rival may lead. No beacon goes out and no timer fires until
    /// a write that begins after this call has succeeded.
    pub fn require_new_proof(&mut self) {
        self.interruptions += 1;
        self.proven_at = None;
        self.require_write();
    }

    /// Makes sure that another write begins after this call, if only a barrier.
    pub fn require_write(&mut self) {
        if self.batches.back().is_none_or(|batch| batch.is_closed) {
            self.batches.push_back(Batch::with_capacity(2 * self.last_batch_bytes));
        }
    }

    /// The batch that takes new entries. Its write has not begun.
    pub fn open_batch(&mut self) -> &mut Batch {
        self.require_write();
        self.batches.back_mut().expect("`require_write` leaves an open batch")
    }

    /// The size of the batch that the next entry would join.
    pub fn open_batch_bytes(&self) -> usize {
        match self.batches.back() {
            Some(batch) if !batch.is_closed => batch.bytes(),
            _ => 0,
        }
    }

    pub fn close_batch_if_full(&mut self, max_bytes: usize) {
        if let Some(batch) = self.batches.back_mut() {
            batch.is_closed = batch.bytes() >= max_bytes;
        }
    }

    /// The newest batch that is not stored yet.
    fn newest_batch(&self) -> Option<&Batch> {
        self.batches.back().or(self.in_flight.as_ref().map(|write| &write.batch))
    }

    pub fn newest_batch_mut(&mut self) -> Option<&mut Batch> {
        self.batches.back_mut().or(self.in_flight.as_mut().map(|write| &mut write.batch))
    }

    pub fn is_conflict_check(&self, read_id: u64) -> bool {
        self.in_flight.as_ref().is_some_and(|write| write.stage == WriteStage::CheckingConflict(read_id))
    }

    pub fn retry_at(&self) -> Option<Duration> {
        match self.in_flight.as_ref()?.stage {
            WriteStage::SendAt(at) => Some(at),
            WriteStage::Sent(_) | WriteStage::CheckingConflict(_) => None,
        }
    }

    /// If new work could only pile up, returns the message with which to refuse it.
    pub fn overload(&self, now: Now) -> Option<String> {
        if let Some(why) = &self.broker_refusal {
            return Some(format!("the broker will not store the ledger ({why}); work resumes when that is fixed"));
        }
        if let Some(write) = &self.in_flight
            && now.monotonic > write.began_at.monotonic + STUCK_WRITE_TIMEOUT
        {
            return Some(
                "the broker is not storing the ledger: its disk may be full, or most of its nodes down".into(),
            );
        }
        let has_too_many_outputs = self.newest_batch().is_some_and(|batch| batch.outputs.len() > MAX_BATCH_OUTPUTS);
        if self.batches.len() > MAX_QUEUED_BATCHES || has_too_many_outputs {
            return Some("the service is waiting for the ledger; try again shortly".into());
        }
        None
    }
}
