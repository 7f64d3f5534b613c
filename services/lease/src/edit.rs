//! Leases for edits. Such a lease is on one file, and names the worktree in which that file is being changed.
//!
//! If it ends in any way but a release, the service remembers the change, so that the next editor can be warned.

use std::slice;

use crewbus_protocol::{
    Code, Fence, Name, Refusal, Resource,
    lease::{Acquire, AcquireForEdit, EndReason, Event, Lease, LeaseReply, UnmergedReply},
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{refusals::require_not_task_lease, state::Leases};

impl Leases {
    pub(crate) fn acquire_for_edit(
        &self,
        request: &AcquireForEdit,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let AcquireForEdit { file, place: location, ttl_ms } = request;
        if !file.is_file() {
            return Err(Refusal::invalid("file", "write it as file:<repository>/<path>"));
        }

        if let Some(lease) = self.lease_reusable_for_edit(file, cx.caller_name()) {
            cx.record(Event::LeasePlaced { fence: lease.fence, place: location.clone() });
            let lease = Lease { place: Some(location.clone()), ..lease.clone() };
            return Reply::success(&LeaseReply { lease }).into();
        }

        let acquire = Acquire { resources: vec![file.clone()], ttl_ms: *ttl_ms, shared: false };
        self.acquire(&acquire, Some(location.clone()), cx)
    }

    /// An ordinary exclusive lease that `holder` has on just this file.
    fn lease_reusable_for_edit<'a>(&'a self, file: &'a Resource, holder: &Name) -> Option<&'a Lease> {
        let only_this_file = slice::from_ref(file);
        self.overlapping_leases(only_this_file).map(|overlap| overlap.lease).find(|lease| {
            let is_ordinary = lease.task_id.is_none() && lease.place.is_none() && !lease.shared && !lease.revoked;
            is_ordinary && lease.holder == *holder && lease.resources == only_this_file
        })
    }

    /// Ends the caller's lease, and has its change remembered as unmerged.
    pub(crate) fn leave_unmerged(&self, fence: Fence, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let Some(lease) = self.lease_of(cx.caller_name(), fence) else {
            return Err(Code::StaleFence.because(format!("lease {fence} is not yours")));
        };
        require_not_task_lease(lease)?;

        self.end_lease(lease, EndReason::Left, cx);
        Reply::success(&LeaseReply { lease: lease.clone() }).into()
    }

    pub(crate) fn show_unmerged(&self, file: &Resource) -> Result<Outcome<Self>, Refusal> {
        Reply::success(&UnmergedReply { unmerged: self.unmerged.get(file).cloned() }).into()
    }
}
