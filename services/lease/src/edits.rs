//! Leases on files that are being edited, and the changes that outlive them.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Code, Fence, Refusal, Resource,
    lease::{Acquire, AcquireForEdit, EndReason, Event, Lease, LeaseReply, UnmergedChange, UnmergedReply},
    limits,
};
use crewbus_replica::Reply;
use serde::{Deserialize, Serialize};

use crate::{Cx, Decided, Leases, holding::belongs_to_task};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Changes(BTreeMap<Resource, UnmergedChange>);

impl Changes {
    pub fn report(&self, file: &Resource) -> UnmergedReply {
        UnmergedReply { unmerged: self.0.get(file).cloned() }
    }

    /// `held` is as it was before the event. A holder that dies says nothing, so only a release counts as settled.
    pub fn record(&mut self, event: &Event, held: &BTreeMap<Fence, Lease>) {
        match event {
            // Whoever edits it in that worktree takes the change over.
            Event::LeaseGranted { lease: Lease { place: Some(place), resources, .. } }
                if self.0.get(&resources[0]).is_some_and(|left| left.place == *place) =>
            {
                _ = self.0.remove(&resources[0])
            }
            Event::LeaseReleased { how: EndReason::Released, .. } => {}
            Event::LeaseReleased { fence, .. } | Event::LeaseExpired { fence, .. } => {
                let Lease { holder, place: Some(place), since, resources, .. } = &held[fence] else { return };
                if self.0.len() >= limits::MAX_UNMERGED_CHANGES {
                    let oldest = self.0.iter().min_by_key(|(_, change)| change.since).map(|(file, _)| file.clone());
                    self.0.remove(&oldest.expect("it is full"));
                }
                self.0.insert(
                    resources[0].clone(),
                    UnmergedChange { agent: holder.clone(), place: place.clone(), since: *since },
                );
            }
            _ => {}
        }
    }
}

impl Leases {
    pub(crate) fn edit(&self, AcquireForEdit { file, place, ttl_ms }: &AcquireForEdit, cx: Cx) -> Decided {
        if !file.is_file() {
            return Err(Refusal::invalid("file", "write it as file:<repository>/<path>"));
        }
        let is_plain =
            |lease: &&Lease| lease.task_id.is_none() && lease.place.is_none() && !lease.shared && !lease.revoked;
        let against = self.leases_against(std::slice::from_ref(file), false).map(|(lease, _)| lease);
        if let Some(own) = against
            .filter(is_plain)
            .find(|lease| lease.holder == *cx.caller_name() && lease.resources == [file.clone()])
        {
            cx.record(Event::LeasePlaced { fence: own.fence, place: place.clone() });
            return Reply::success(&LeaseReply { lease: Lease { place: Some(place.clone()), ..own.clone() } }).into();
        }
        self.acquire(
            &Acquire { resources: vec![file.clone()], ttl_ms: *ttl_ms, shared: false },
            Some(place.clone()),
            cx,
        )
    }

    pub(crate) fn leave(&self, fence: Fence, cx: Cx) -> Decided {
        let lease =
            self.own(fence, &cx).ok_or_else(|| Code::StaleFence.because(format!("lease {fence} is not yours")))?;
        belongs_to_task(lease)?;
        self.end(lease, lease.resources.clone(), EndReason::Left, cx);
        Reply::success(&LeaseReply { lease: lease.clone() }).into()
    }
}
