//! Spreads leaders over the processes. Only speed depends on it: a successor still has to win the append.
//!
//! A standby that has caught up probes its leader twice a second, so each leader knows who could take its place.
//! All leaders sort the same processes the same way, and each service and workspace picks the next one along.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{ServiceName, Workspace, sha256};
use tokio::time::Instant;

/// A standby that has not probed for this long is gone.
const ABSENT: Duration = Duration::from_millis(1_600);
/// Every move restarts the countdowns, so a leader moves only once the processes have stayed the same for a while.
const SETTLED: Duration = Duration::from_secs(3);

pub(crate) struct Candidates {
    me: String,
    turn: usize,
    standbys: BTreeMap<String, Instant>,
    changed: Instant,
}

impl Candidates {
    pub fn new(me: &str, workspace: &Workspace, service: ServiceName) -> Self {
        let start = usize::from_str_radix(&sha256(workspace.as_str())[..6], 16).expect("a hash is hex");
        Self { me: me.to_owned(), turn: start + service as usize, standbys: BTreeMap::new(), changed: Instant::now() }
    }

    pub fn hear(&mut self, standby: String) {
        if standby != self.me && self.standbys.insert(standby, Instant::now()).is_none() {
            self.changed = Instant::now();
        }
    }

    fn choose(&mut self, may_stay: bool) -> Option<&String> {
        if self.standbys.extract_if(.., |_, heard| heard.elapsed() > ABSENT).count() > 0 {
            self.changed = Instant::now();
        }
        let mut all: Vec<_> = self.standbys.keys().chain(may_stay.then_some(&self.me)).collect();
        all.sort();
        all.get(self.turn % all.len().max(1)).copied().filter(|chosen| **chosen != self.me)
    }

    /// The process whose turn it is to lead, if that is not this one.
    pub fn better_placed(&mut self) -> Option<String> {
        let chosen = self.choose(true).cloned();
        chosen.filter(|_| self.changed.elapsed() > SETTLED)
    }

    /// The process to hand over to when this one stops.
    pub fn successor(&mut self) -> Option<String> {
        self.choose(false).cloned()
    }
}
