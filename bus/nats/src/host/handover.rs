//! Spreads the leaders of the services over the processes.
//!
//! A standby that has caught up probes its leader twice a second, so each leader knows which processes could replace
//! it. All leaders sort those processes the same way, and each service and workspace picks a different position in the
//! list.
//!
//! Only speed depends on this. A successor still has to win the conditional append.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{ServiceName, Workspace, sha256};
use tokio::time::Instant;

/// A standby that has not probed for this long is taken to be gone.
const STANDBY_TIMEOUT: Duration = Duration::from_millis(1_600);
/// Every handover restarts the TTL countdowns, so a leader moves only once the processes have not changed for this
/// long.
const MIN_STABLE_TIME: Duration = Duration::from_secs(3);

/// Decides which process should lead one service of one workspace.
pub(super) struct LeaderPlacement {
    own_process_id: String,
    /// The position to pick in the sorted list of processes, modulo its length.
    position: usize,
    /// When each standby last probed, by the id of its process.
    standbys: BTreeMap<String, Instant>,
    /// When a standby last came or went.
    last_change: Instant,
}

impl LeaderPlacement {
    pub fn new(own_process_id: &str, workspace: &Workspace, service: ServiceName) -> Self {
        let workspace_offset = usize::from_str_radix(&sha256(workspace.as_str())[..6], 16).expect("a hash is hex");
        Self {
            own_process_id: own_process_id.to_owned(),
            position: workspace_offset + service as usize,
            standbys: BTreeMap::new(),
            last_change: Instant::now(),
        }
    }

    pub fn record_probe(&mut self, process_id: String) {
        if process_id == self.own_process_id {
            return;
        }
        let is_new = self.standbys.insert(process_id, Instant::now()).is_none();
        if is_new {
            self.last_change = Instant::now();
        }
    }

    /// The process that should lead instead of this one, if there is such a process and it is time to move.
    pub fn preferred_leader(&mut self) -> Option<String> {
        self.forget_silent_standbys();
        if self.standbys.is_empty() || self.last_change.elapsed() <= MIN_STABLE_TIME {
            return None;
        }

        let mut processes: Vec<_> = self.standbys.keys().collect();
        processes.push(&self.own_process_id);
        processes.sort();
        let chosen = processes[self.position % processes.len()];
        (*chosen != self.own_process_id).then(|| chosen.clone())
    }

    /// The standby to hand over to when this process stops.
    pub fn successor(&mut self) -> Option<String> {
        self.forget_silent_standbys();
        if self.standbys.is_empty() {
            return None;
        }
        self.standbys.keys().nth(self.position % self.standbys.len()).cloned()
    }

    fn forget_silent_standbys(&mut self) {
        let count_before = self.standbys.len();
        self.standbys.retain(|_, last_probe| last_probe.elapsed() <= STANDBY_TIMEOUT);
        if self.standbys.len() < count_before {
            self.last_change = Instant::now();
        }
    }
}
