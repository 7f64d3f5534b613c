//! Checks a workspace's hash chains, and names the first record at which they go wrong.
//!
//! A chain cannot vouch for its own last record, nor show that someone has rewritten it from some point on. A
//! [`Mark`] kept elsewhere does both.

use std::{collections::BTreeMap, fmt, str::FromStr};

use crewbus_protocol::{Code, Refusal, ServiceName, sha256};
use serde::de::IgnoredAny;

use crate::{Fault, Stored, base::Base};

/// A ledger's head: a record's sequence, and a digest of every chain's last hash at that point.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mark {
    seq: u64,
    digest: String,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.digest)
    }
}

impl FromStr for Mark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().split_once(':').filter(|(_, digest)| digest.len() == 64);
        let mark =
            parts.and_then(|(seq, digest)| Some(Self { seq: seq.parse().ok()?, digest: digest.to_ascii_lowercase() }));
        mark.ok_or_else(|| "give a head as `crewbus ledger verify` or `crewbus backup` printed it".to_owned())
    }
}

#[derive(Clone, Default)]
struct Link {
    seq: u64,
    hash: String,
    /// Its epoch and batch.
    place: (u64, u64),
}

/// A record that does not follow the one before it. What comes later decides what that means.
struct Break {
    service: ServiceName,
    before: Link,
    at: Link,
}

#[derive(Default)]
pub struct Chains {
    last: BTreeMap<ServiceName, Link>,
    /// For an archived service, the record at which its base ends.
    anchors: BTreeMap<ServiceName, Link>,
    /// A head that has yet to be met.
    expected: Option<Mark>,
    broken: Option<Break>,
    seq: u64,
    pub records: u64,
}

fn fault(problem: &str, seq: u64, message: String) -> Refusal {
    Code::Invalid
        .because(format!("{message}; restore from a backup that verifies"))
        .with("problem", problem)
        .with("record", seq)
}

impl Chains {
    pub fn expecting(expected: Option<Mark>) -> Self {
        Self { expected, ..Self::default() }
    }

    /// Comes before any record.
    pub fn start_from(&mut self, service: ServiceName, base: &Base) -> Result<(), Refusal> {
        if let Some(head) = self.expected.as_ref().filter(|head| head.seq < base.seq) {
            return Err(Refusal::invalid(
                "head",
                format!("record {} has been archived; verify the archive against this head, with --file", head.seq),
            ));
        }
        self.anchors.insert(service, Link { seq: base.seq, hash: base.hash.clone(), ..Link::default() });
        Ok(())
    }

    pub fn add(&mut self, stored: &Stored) -> Result<(), Refusal> {
        let Stored { service, seq, text } = stored;
        let altered = |why: String| fault("altered", *seq, format!("record {seq} ({service}) was altered: {why}"));
        let record = match stored.decode::<IgnoredAny>() {
            Ok(record) => record,
            Err(_) if self.broken.is_some() => return Ok(()),
            Err(Fault::Damaged { why, .. }) => return Err(altered(why)),
            Err(newer) => return Err(Code::Invalid.because(newer.to_string())),
        };
        if let Some(Break { service: own, before, at }) = &self.broken {
            return match own == service && record.prev == before.hash {
                true => Err(fault(
                    "reordered",
                    at.seq,
                    format!("record {} ({service}) is out of order: record {seq} belongs before it", at.seq),
                )),
                false => Ok(()),
            };
        }
        let (link, anchor) =
            (Link { seq: *seq, hash: sha256(text), place: (record.epoch, record.batch) }, self.anchors.get(service));
        // The records before an archived service's first are elsewhere. Its base vouches for the chain up to its own end.
        let is_anchored = !self.last.contains_key(service) && anchor.is_some_and(|anchor| anchor.seq >= *seq);
        let before = self.last.get(service).cloned().unwrap_or_default();
        if record.prev != before.hash && !is_anchored {
            self.broken = Some(Break { service: *service, before, at: link });
            return Ok(());
        }
        if anchor.is_some_and(|anchor| anchor.seq == *seq && anchor.hash != link.hash) {
            return Err(altered("it is not the one that was archived".to_owned()));
        }
        if *seq <= self.seq {
            return Err(fault(
                "reordered",
                self.seq,
                format!("record {} is out of order: record {seq} belongs before it", self.seq),
            ));
        }
        self.last.insert(*service, link);
        (self.seq, self.records) = (*seq, self.records + 1);
        match self.expected.take_if(|head| head.seq == *seq) {
            Some(head) if head != self.head() => Err(fault(
                "altered",
                *seq,
                format!(
                    "the ledger up to record {seq} is not the one that this head was taken from: a service's last \
                     record was altered or removed, or its chain rewritten"
                ),
            )),
            _ => Ok(()),
        }
    }

    fn head(&self) -> Mark {
        Mark {
            seq: self.seq,
            digest: sha256(
                self.last.iter().map(|(service, link)| format!("{service} {}\n", link.hash)).collect::<String>(),
            ),
        }
    }

    pub fn finish(&self) -> Result<Mark, Refusal> {
        if let Some(Break { service, before, at }) = &self.broken {
            let (epoch, batch) = before.place;
            return Err(match at.place {
                place if place == (epoch, batch + 1) => fault(
                    "altered",
                    before.seq,
                    format!("record {} ({service}) was altered: record {} does not hold its hash", before.seq, at.seq),
                ),
                place if place == (epoch + 1, 0) && before.seq > 0 => fault(
                    "altered",
                    before.seq,
                    format!(
                        "record {} ({service}) was altered, or those between it and record {} are missing",
                        before.seq, at.seq
                    ),
                ),
                _ => fault(
                    "missing",
                    at.seq,
                    format!("a record of {service} is missing between {} and {}", before.seq, at.seq),
                ),
            });
        }
        match &self.expected {
            Some(Mark { seq, .. }) => Err(fault(
                "missing",
                *seq,
                format!("record {seq}, which this head names, is missing; the ledger ends at {}", self.seq),
            )),
            None => Ok(self.head()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_reads_back_however_it_is_pasted_and_one_that_is_cut_is_refused() {
        for n in 0..200_u64 {
            let mark = Mark { seq: n.wrapping_pow(9), digest: sha256(n.to_string()) };
            let text = mark.to_string();
            assert_eq!(format!(" {}\r\n", text.to_uppercase()).parse(), Ok(mark));
            assert!(text[..n as usize % text.len()].parse::<Mark>().is_err());
        }
    }
}
