//! The queue of batches, and the one write in flight.

use std::{collections::VecDeque, time::Duration};

use crewbus_protocol::{Code, Refusal};
use serde_json::value::RawValue;

use super::{Lost, Turn, batch::Batch};
use crate::{
    Now, Output, Service, Stored, Written,
    record::{FORMAT, Record},
};

/// With this many batches, or replies in one, waiting to be written, new requests get `unavailable`.
const MAX_BATCHES: usize = 64;
const MAX_OUTPUTS: usize = 100_000;
/// A write that takes longer may have held up renewals too.
const LATE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(50);
const RETRY_REFUSED: Duration = Duration::from_millis(500);
/// Once a write has gone unanswered this long, new requests are told so rather than left to pile up.
const STUCK: Duration = Duration::from_secs(3);

struct Flight {
    batch: Batch,
    /// The record, or `None` for a barrier. Every try sends the same text.
    text: Option<String>,
    /// The state as of this record.
    snapshot: Option<Box<RawValue>>,
    began: Now,
    /// How many disturbances there had been when it began.
    doubts: u64,
    step: Step,
}

enum Step {
    Sent(u64),
    /// Reading the next record, to see whether an earlier try put it there.
    Checking(u64),
    RetryAt(Duration),
}

pub(super) struct Writer {
    flight: Option<Flight>,
    queue: VecDeque<Batch>,
    /// Records stored in this epoch.
    records: u64,
    doubts: u64,
    /// The size of the last batch, which is the best guess at the next one's.
    last_bytes: usize,
    /// When the last write that succeeded began, unless there has been a disturbance since.
    proven_at: Option<Now>,
    /// Why the broker is refusing the write.
    refused: Option<String>,
}

impl Writer {
    /// The first batch is the takeover, and is stored though it is empty.
    pub fn new() -> Self {
        Self {
            flight: None,
            queue: [Batch::default()].into(),
            records: 0,
            doubts: 0,
            last_bytes: 0,
            proven_at: None,
            refused: None,
        }
    }

    pub fn is_established(&self) -> bool {
        self.records > 0
    }

    pub fn is_busy(&self) -> bool {
        self.flight.is_some() || !self.queue.is_empty()
    }

    pub fn is_sure(&self) -> bool {
        self.proven_at.is_some()
    }

    pub fn proven_at(&self) -> Option<Now> {
        self.proven_at
    }

    /// Renewals may have been lost and a rival may lead, so nothing is said or expired until a new write succeeds.
    pub fn doubt(&mut self) {
        self.doubts += 1;
        self.proven_at = None;
        self.open();
    }

    pub fn is_checking(&self, read: u64) -> bool {
        matches!(self.flight, Some(Flight { step: Step::Checking(id), .. }) if id == read)
    }

    pub fn retry_at(&self) -> Option<Duration> {
        if let Step::RetryAt(at) = self.flight.as_ref()?.step { Some(at) } else { None }
    }

    /// A batch whose write has not begun.
    pub fn open(&mut self) -> &mut Batch {
        if self.queue.back().is_none_or(|batch| batch.closed) {
            self.queue.push_back(Batch::with_room_for(self.last_bytes));
        }
        self.queue.back_mut().expect("just made sure")
    }

    /// The size of the batch that the next entry would join.
    pub fn open_bytes(&self) -> usize {
        self.queue.back().filter(|batch| !batch.closed).map_or(0, |batch| batch.bytes())
    }

    /// The newest batch that is not stored yet.
    pub fn last(&mut self) -> Option<&mut Batch> {
        self.queue.back_mut().or(self.flight.as_mut().map(|flight| &mut flight.batch))
    }

    pub fn close_if_full(&mut self, full: usize) {
        if let Some(batch) = self.queue.back_mut() {
            batch.closed = batch.bytes() >= full;
        }
    }

    /// Refuses new work that could only pile up.
    pub fn has_room(&self, now: Now) -> Result<(), Refusal> {
        let newest = self.queue.back().or(self.flight.as_ref().map(|flight| &flight.batch));
        let message = match &self.refused {
            Some(why) => format!("the broker will not store the ledger ({why}); work resumes when that is put right"),
            None if self.flight.as_ref().is_some_and(|flight| now.steady > flight.began.steady + STUCK) => {
                "the broker is not storing the ledger: its disk may be full, or most of its nodes away".to_owned()
            }
            None if self.queue.len() > MAX_BATCHES || newest.is_some_and(|batch| batch.outputs.len() > MAX_OUTPUTS) => {
                "the service is waiting for the ledger; try again shortly".to_owned()
            }
            None => return Ok(()),
        };
        Err(Code::Unavailable.because(message))
    }
}

impl<S: Service> Turn<'_, S> {
    /// Starts the next write, or the next try of the current one.
    pub(super) fn write(&mut self) {
        if self.leader.writer.flight.is_none() && !self.leader.writer.queue.is_empty() {
            self.leader.writer.flight = Some(self.seal());
        }
        let Some(flight) = &mut self.leader.writer.flight else { return };
        if matches!(flight.step, Step::RetryAt(at) if at <= self.now.steady) {
            let (id, expected) = (self.core.next_id(), self.core.head.seq);
            flight.step = Step::Sent(id);
            self.core.outputs.push(match &flight.text {
                Some(text) => Output::Append { id, expected, text: text.clone() },
                None => Output::Barrier { id, expected },
            });
        }
    }

    fn seal(&mut self) -> Flight {
        if self.leader.writer.queue.back().is_some_and(|batch| !batch.is_empty()) {
            self.record_acks();
        }
        let (writer, head) = (&mut self.leader.writer, &self.core.head);
        let batch = writer.queue.pop_front().expect("the caller checked");
        let text = (!batch.is_empty() || writer.records == 0).then(|| {
            let (epoch, leader, prev) = (self.leader.epoch, self.core.name.clone(), head.hash.clone());
            batch.to_record(&Record { format: FORMAT, epoch, batch: writer.records, leader, prev, entries: [] })
        });
        writer.last_bytes = batch.bytes().min(self.core.settings.batch_bytes);
        for given in &batch.answers {
            self.core.state.dedup.remember(&given.ticket, given.mark, head.seq, given.at_ms);
        }
        let doubts = writer.doubts;
        let snapshot = text.as_ref().and_then(|_| self.snapshot_if_due(batch.bytes()));
        Flight { batch, text, snapshot, began: self.now, doubts, step: Step::RetryAt(Duration::ZERO) }
    }

    /// The state as of the newest record, whose `unstored` bytes the head does not count yet.
    fn snapshot_if_due(&self, unstored: usize) -> Option<Box<RawValue>> {
        let (head, settings) = (&self.core.head, &self.core.settings);
        let due = head.bytes_since_snapshot + unstored > settings.snapshot_bytes.max(3 * head.snapshot_bytes);
        // The state in memory matches that record only if no later batch has been decided.
        (due && self.leader.writer.queue.iter().all(Batch::is_empty)).then(|| self.core.state.to_raw())
    }

    pub(super) fn written(&mut self, write: u64, result: Written) -> Option<Lost> {
        let writer = &mut self.leader.writer;
        let flight = writer.flight.as_mut().filter(|flight| matches!(flight.step, Step::Sent(id) if id == write))?;
        match result {
            Written::At(seq) => self.commit(seq),
            Written::Conflict if flight.text.is_none() => return Some(Lost::Leadership),
            Written::Conflict => flight.step = Step::Checking(self.core.read(S::NAME, self.core.head.seq)),
            Written::Unknown => flight.step = Step::RetryAt(self.now.steady + RETRY),
            Written::Refused(why) => {
                flight.step = Step::RetryAt(self.now.steady + RETRY_REFUSED);
                writer.refused = Some(why);
            }
        }
        None
    }

    pub(super) fn checked(&mut self, result: Result<Vec<Stored>, String>) -> Option<Lost> {
        let established = self.leader.is_established();
        let flight = self.leader.writer.flight.as_mut()?;
        match result.as_deref() {
            Ok([next, ..]) if flight.text.as_ref() == Some(&next.text) => self.commit(next.seq),
            Ok([_, ..]) if !established => return Some(Lost::Takeover),
            Ok([_, ..]) => return Some(Lost::Leadership),
            Ok([]) | Err(_) => flight.step = Step::RetryAt(self.now.steady + RETRY),
        }
        None
    }

    fn commit(&mut self, seq: u64) {
        let writer = &mut self.leader.writer;
        let Flight { batch, text, snapshot, began, doubts, .. } = writer.flight.take().expect("the caller checked");
        writer.refused = None;
        if self.now.steady - began.steady > LATE {
            writer.doubt();
        } else if doubts == writer.doubts && writer.proven_at.replace(began).is_none() {
            self.leader.timers.restart(self.now);
        }
        if let Some(text) = &text {
            writer.records += 1;
            batch.answers.iter().for_each(|given| self.leader.repeats.stored(given.mark, self.core.head.seq));
            self.core.head.advance(seq, text, self.leader.epoch, batch.has_news);
            if S::FINISHES {
                let items = batch.finished.iter().filter_map(|key| self.leader.unstored.remove_entry(key)).collect();
                self.core.outputs.push(Output::Finished { seq, items });
            }
            // Followers hear of news before the caller who caused it can act on it, and standbys of a takeover.
            if batch.has_news || writer.records == 1 {
                self.beacon();
            }
        }
        // How far a record lands from the one before is known only now.
        let snapshot = snapshot.or_else(|| text.as_ref().and_then(|_| self.snapshot_if_due(0)));
        batch.told.iter().for_each(|to| self.leader.couriers.stored_one(*to));
        self.core.outputs.extend(batch.into_outputs(S::NAME, seq).chain(text.map(|_| Output::Stored(seq))));
        if let Some(state) = snapshot {
            self.core.save_snapshot(state);
        }
    }
}
