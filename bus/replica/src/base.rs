//! A base stands in for the records that were archived: the state that they led to, and what they finished.

use std::collections::BTreeMap;

use crewbus_protocol::ServiceName;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    Answers, Fault, MemoryIndex, Service, Stored,
    record::{FORMAT, read_versioned},
    state::{Head, Snapshot, State},
};

#[derive(Serialize, Deserialize)]
pub struct Base {
    pub format: u32,
    /// The last record that it includes, and that record's hash.
    pub seq: u64,
    pub hash: String,
    pub snapshot: Box<RawValue>,
    pub finished: MemoryIndex,
    /// Those that a repeat could still ask for.
    pub answers: Answers,
}

impl Base {
    pub fn read(text: &str) -> Result<Self, Fault> {
        read_versioned(text, || "the base".into(), |base: &Self| base.format)
    }
}

/// Replays one service's records outside any replica.
pub trait Replay: Send {
    /// Passes over a record that its base includes.
    fn apply(&mut self, stored: &Stored) -> Result<(), Fault>;

    /// How far the service has read each one that it follows.
    fn cursors(&self) -> BTreeMap<ServiceName, u64>;

    fn into_base(self: Box<Self>) -> Base;
}

struct Replaying<S> {
    state: State<S>,
    head: Head,
    finished: MemoryIndex,
    answers: Answers,
    /// How many answers there were when the forgotten ones were last dropped.
    pruned_to: usize,
}

pub fn replay<S: Service>(base: Option<Base>) -> Result<Box<dyn Replay>, Fault> {
    let (state, head) =
        base.as_ref().map(|base| State::<S>::restore(base.snapshot.get())).transpose()?.unwrap_or_default();
    let (finished, answers) = base.map(|base| (base.finished, base.answers)).unwrap_or_default();
    Ok(Box::new(Replaying { state, head, finished, answers, pruned_to: 0 }))
}

impl<S> Replaying<S> {
    fn prune(&mut self) {
        self.answers.retain(|ticket, _| self.state.dedup.remembers(ticket));
        self.pruned_to = self.answers.len();
    }
}

impl<S: Service> Replay for Replaying<S> {
    fn apply(&mut self, stored: &Stored) -> Result<(), Fault> {
        if stored.seq > self.head.seq {
            self.finished.extend(self.state.replay(&mut self.head, stored)?);
            self.answers.extend(stored.answers()?);
        }
        if self.answers.len() > 2 * self.pruned_to {
            self.prune();
        }
        Ok(())
    }

    fn cursors(&self) -> BTreeMap<ServiceName, u64> {
        S::FOLLOWS.iter().map(|source| (*source, self.state.cursors.get(source).copied().unwrap_or(0))).collect()
    }

    fn into_base(mut self: Box<Self>) -> Base {
        self.prune();
        let Self { state, head, finished, answers, .. } = *self;
        let (seq, hash) = (head.seq, head.hash.clone());
        let snapshot =
            to_raw_value(&Snapshot { format: FORMAT, head, state }).expect("state is plain data with string keys");
        Base { format: FORMAT, seq, hash, snapshot, finished, answers }
    }
}
