//! Verifies a workspace's hash chains, and names the first record at which they go wrong.
//!
//! Each service's records form one chain, in which each record holds the hash of the one before. A chain cannot vouch
//! for its own last record, nor show that someone has rewritten it from some point on. A [`LedgerHead`] that was kept
//! elsewhere does both.

use std::{collections::BTreeMap, fmt, str::FromStr};

use crewbus_protocol::{Code, Refusal, ServiceName, sha256};

use crate::{checkpoint::Checkpoint, error::LedgerError, record::StoredRecord};

const SHA256_HEX_CHARS: usize = 64;

/// Identifies a ledger up to some record: that record's sequence, and a digest of each chain's last hash up to there.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LedgerHead {
    seq: u64,
    digest: String,
}

impl fmt::Display for LedgerHead {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.seq, self.digest)
    }
}

impl FromStr for LedgerHead {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((seq, digest)) = text.trim().split_once(':')
            && digest.len() == SHA256_HEX_CHARS
            && let Ok(seq) = seq.parse()
        {
            return Ok(Self { seq, digest: digest.to_ascii_lowercase() });
        }
        Err("give a head as `crewbus ledger verify` or `crewbus backup` printed it".to_owned())
    }
}

/// One record of a chain. The default value stands for the start, before the first record.
#[derive(Clone, Default)]
struct Link {
    seq: u64,
    hash: String,
    epoch: u64,
    batch: u64,
}

/// A record that does not hold the hash of the one before it. The later records show whether the cause is a record that
/// is out of order, or else one that is altered or missing.
struct BrokenLink {
    service: ServiceName,
    previous: Link,
    record: Link,
}

/// Where a service's checkpoint ends.
struct CheckpointEnd {
    seq: u64,
    hash: String,
}

/// Give it a workspace's checkpoints, then its records in order, and then call [`Self::finish`].
#[derive(Default)]
pub struct ChainVerifier {
    last_links: BTreeMap<ServiceName, Link>,
    checkpoint_ends: BTreeMap<ServiceName, CheckpointEnd>,
    /// A head that the ledger must pass through, until it has.
    expected_head: Option<LedgerHead>,
    first_break: Option<BrokenLink>,
    last_seq: u64,
    /// How many records have been verified.
    pub record_count: u64,
}

/// `problem` is `altered`, `missing` or `reordered`, and `seq` is the record that has it.
fn failure(problem: &str, seq: u64, message: String) -> Refusal {
    let message = format!("{message}; restore from a backup that verifies");
    Code::Invalid.because(message).with_detail("problem", problem).with_detail("record", seq)
}

fn altered(stored: &StoredRecord, why: &str) -> Refusal {
    let StoredRecord { service, seq, .. } = stored;
    failure("altered", *seq, format!("record {seq} ({service}) was altered: {why}"))
}

impl BrokenLink {
    /// Fails if `later`, whose `prev` is given, is the record that belonged before the one at the break.
    fn check_for_reordering(&self, later: &StoredRecord, prev: &str) -> Result<(), Refusal> {
        if later.service != self.service || prev != self.previous.hash {
            return Ok(());
        }
        let message = format!(
            "record {} ({}) is out of order: record {} belongs before it",
            self.record.seq, self.service, later.seq
        );
        Err(failure("reordered", self.record.seq, message))
    }

    /// Explains a break that no later record has explained. The batch numbers show whether a record is missing.
    fn explain(&self) -> Refusal {
        let Self { service, previous, record } = self;
        let is_next_batch = record.epoch == previous.epoch && record.batch == previous.batch + 1;
        let is_next_takeover = record.epoch == previous.epoch + 1 && record.batch == 0 && previous.seq > 0;

        if is_next_batch {
            let message = format!(
                "record {} ({service}) was altered: record {} does not hold its hash",
                previous.seq, record.seq
            );
            failure("altered", previous.seq, message)
        } else if is_next_takeover {
            let message = format!(
                "record {} ({service}) was altered, or those between it and record {} are missing",
                previous.seq, record.seq
            );
            failure("altered", previous.seq, message)
        } else {
            let message = format!("a record of {service} is missing between {} and {}", previous.seq, record.seq);
            failure("missing", record.seq, message)
        }
    }
}

impl ChainVerifier {
    /// A verifier that also requires the ledger to pass through this head.
    pub fn expecting(expected_head: Option<LedgerHead>) -> Self {
        Self { expected_head, ..Self::default() }
    }

    /// It must be called before any record is added.
    pub fn add_checkpoint(&mut self, service: ServiceName, checkpoint: &Checkpoint) -> Result<(), Refusal> {
        if let Some(head) = &self.expected_head
            && head.seq < checkpoint.seq
        {
            let message =
                format!("record {} has been archived; verify the archive against this head, with --file", head.seq);
            return Err(Refusal::invalid("head", message));
        }
        self.checkpoint_ends.insert(service, CheckpointEnd { seq: checkpoint.seq, hash: checkpoint.hash.clone() });
        Ok(())
    }

    /// Checks the next record. A broken link is reported later, once its cause is known.
    pub fn add_record(&mut self, stored: &StoredRecord) -> Result<(), Refusal> {
        let record = match stored.decode_raw() {
            Ok(record) => record,
            // The earlier break is the one to report.
            Err(_) if self.first_break.is_some() => return Ok(()),
            Err(LedgerError::Damaged { why, .. }) => return Err(altered(stored, &why)),
            Err(newer_format) => return Err(Code::Invalid.because(newer_format.to_string())),
        };
        if let Some(broken) = &self.first_break {
            return broken.check_for_reordering(stored, &record.prev);
        }

        let link = Link { seq: stored.seq, hash: sha256(&stored.text), epoch: record.epoch, batch: record.batch };
        let previous = self.last_links.get(&stored.service).cloned().unwrap_or_default();
        if record.prev != previous.hash && !self.is_first_and_in_checkpoint(stored) {
            self.first_break = Some(BrokenLink { service: stored.service, previous, record: link });
            return Ok(());
        }
        if let Some(end) = self.checkpoint_ends.get(&stored.service)
            && end.seq == link.seq
            && end.hash != link.hash
        {
            return Err(altered(stored, "it is not the one that was archived"));
        }
        if stored.seq <= self.last_seq {
            let message = format!("record {} is out of order: record {} belongs before it", self.last_seq, stored.seq);
            return Err(failure("reordered", self.last_seq, message));
        }

        self.last_links.insert(stored.service, link);
        self.last_seq = stored.seq;
        self.record_count += 1;
        self.check_expected_head()
    }

    /// The first record that an archived service still has follows one that is elsewhere. That is fine as long as the
    /// checkpoint includes it, since the checkpoint vouches for the chain up to its own end.
    fn is_first_and_in_checkpoint(&self, stored: &StoredRecord) -> bool {
        let is_first = !self.last_links.contains_key(&stored.service);
        is_first && self.checkpoint_ends.get(&stored.service).is_some_and(|end| end.seq >= stored.seq)
    }

    fn check_expected_head(&mut self) -> Result<(), Refusal> {
        let seq = self.last_seq;
        let Some(expected) = self.expected_head.take_if(|head| head.seq == seq) else { return Ok(()) };
        if expected == self.head() {
            return Ok(());
        }
        let message = format!(
            "the ledger up to record {seq} is not the one that this head was taken from: a service's last record was \
             altered or removed, or its chain rewritten"
        );
        Err(failure("altered", seq, message))
    }

    fn head(&self) -> LedgerHead {
        let lines: String =
            self.last_links.iter().map(|(service, link)| format!("{service} {}\n", link.hash)).collect();
        LedgerHead { seq: self.last_seq, digest: sha256(lines) }
    }

    /// Reports any problem that remains after the last record, or else returns the ledger's head.
    pub fn finish(&self) -> Result<LedgerHead, Refusal> {
        if let Some(broken) = &self.first_break {
            return Err(broken.explain());
        }
        if let Some(LedgerHead { seq, .. }) = self.expected_head {
            let message =
                format!("record {seq}, which this head names, is missing; the ledger ends at {}", self.last_seq);
            return Err(failure("missing", seq, message));
        }
        Ok(self.head())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_reads_back_however_it_is_pasted_and_one_that_is_cut_is_refused() {
        for number in 0..200_u64 {
            let head = LedgerHead { seq: number.wrapping_pow(9), digest: sha256(number.to_string()) };
            let text = head.to_string();
            assert_eq!(format!(" {}\r\n", text.to_uppercase()).parse(), Ok(head));

            let cut = &text[..number as usize % text.len()];
            assert!(cut.parse::<LedgerHead>().is_err());
        }
    }
}
