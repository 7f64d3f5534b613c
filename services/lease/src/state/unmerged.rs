//! Changes to files that were left in a worktree, unmerged, when the lease for the edit ended.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Fence, Resource,
    lease::{EndReason, Event, Lease, UnmergedChange},
    limits,
};
use serde::{Deserialize, Serialize};

/// The latest unmerged change to each file.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct UnmergedChanges {
    by_file: BTreeMap<Resource, UnmergedChange>,
}

impl UnmergedChanges {
    pub fn get(&self, file: &Resource) -> Option<&UnmergedChange> {
        self.by_file.get(file)
    }

    /// `held` has the leases as they were before the event.
    pub(super) fn apply(&mut self, event: &Event, held: &BTreeMap<Fence, Lease>) {
        match event {
            Event::LeaseGranted { lease } => self.forget_if_resumed(lease),
            // Only a release says that the change was merged or discarded. A holder that dies says nothing.
            Event::LeaseReleased { how: EndReason::Released, .. } => {}
            Event::LeaseReleased { fence, .. } | Event::LeaseExpired { fence, .. } => self.remember(&held[fence]),
            _ => {}
        }
    }

    /// Whoever edits the file in the same worktree takes the change over.
    fn forget_if_resumed(&mut self, lease: &Lease) {
        let Some(location) = &lease.place else { return };
        let file = edited_file(lease);
        if self.get(file).is_some_and(|change| change.place == *location) {
            self.by_file.remove(file);
        }
    }

    /// Does nothing unless the lease was for an edit.
    fn remember(&mut self, lease: &Lease) {
        let Some(location) = &lease.place else { return };
        if self.by_file.len() >= limits::MAX_UNMERGED_CHANGES {
            self.forget_oldest();
        }
        let change = UnmergedChange { agent: lease.holder.clone(), place: location.clone(), since: lease.since };
        self.by_file.insert(edited_file(lease).clone(), change);
    }

    fn forget_oldest(&mut self) {
        let oldest = self.by_file.iter().min_by_key(|(_, change)| change.since);
        if let Some((file, _)) = oldest {
            let file = file.clone();
            self.by_file.remove(&file);
        }
    }
}

/// The lease for an edit is on exactly one file.
fn edited_file(lease: &Lease) -> &Resource {
    &lease.resources[0]
}
