//! Ending a lease: its holder releases it, the Chief forces that, or it expires.

use crewbus_protocol::{
    Code, Fence, Refusal, Resource, ServiceName,
    lease::{EndReason, Event, ForceRelease, Lease, LeaseReply, Release},
    resource::summarize_resources,
    service_message::ServiceMessage,
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{
    list::first_page,
    refusals::{not_held, require_not_task_lease},
    state::Leases,
};

impl Leases {
    /// Releases some or all of a lease's resources. The reply's lease lists only those.
    pub(crate) fn release(&self, request: &Release, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let lease = self.lease_of(cx.caller_name(), request.fence).ok_or_else(|| not_held(&request.resources))?;
        require_not_task_lease(lease)?;
        for resource in &request.resources {
            if !is_among(resource, &lease.resources) {
                let held = summarize_resources(&lease.resources);
                let message =
                    format!("lease {} is on {held}, not {resource}; release it as it was acquired", lease.fence);
                return Err(Code::StaleFence.because(message));
            }
        }

        let released: Vec<_> =
            lease.resources.iter().filter(|held| is_among(held, &request.resources)).cloned().collect();
        self.free_resources(lease, released.clone(), EndReason::Released, cx);
        Reply::success(&LeaseReply { lease: Lease { resources: released, ..lease.clone() } }).into()
    }

    /// Ends every lease that overlaps the resources, or none if one of them is on a task's files.
    pub(crate) fn force_release(
        &self,
        request: &ForceRelease,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let mut fences = Vec::from_iter(self.overlapping_fences(&request.resources));
        if let Some(chosen) = request.fence {
            if !fences.contains(&chosen) {
                return Err(Code::StaleFence.because(format!("lease {chosen} has ended already, so nothing was ended")));
            }
            fences = vec![chosen];
        }

        let mut ended = Vec::new();
        for fence in fences {
            let lease = &self.held[&fence];
            require_not_task_lease(lease)?;
            self.end_lease(lease, EndReason::Forced, cx);
            ended.push(lease);
        }
        Reply::success(&first_page(&ended)).into()
    }

    pub(crate) fn expire(&self, fence: Fence, cx: &mut Context<Self>) {
        if let Some(lease) = self.held.get(&fence) {
            self.end_lease(lease, EndReason::Expired, cx);
        }
    }

    /// Frees all of a lease's resources.
    pub(crate) fn end_lease(&self, lease: &Lease, reason: EndReason, cx: &mut Context<Self>) {
        self.free_resources(lease, lease.resources.clone(), reason, cx);
    }

    /// Takes resources out of a lease, and notifies `delegation` of the tasks that the lease was blocking.
    fn free_resources(&self, lease: &Lease, resources: Vec<Resource>, reason: EndReason, cx: &mut Context<Self>) {
        let fence = lease.fence;
        if let Some(blocked_tasks) = self.tasks_blocked_by_lease.get(&fence) {
            for task_id in blocked_tasks {
                cx.send_message(ServiceName::Delegation, ServiceMessage::FilesFreed { task_id: task_id.clone() });
            }
        }
        let event = match reason {
            EndReason::Expired => Event::LeaseExpired { fence, resources },
            _ => Event::LeaseReleased { fence, resources, how: reason },
        };
        cx.record_for(&lease.holder, event);
    }
}

fn is_among(resource: &Resource, resources: &[Resource]) -> bool {
    resources.iter().any(|other| other.is_same(resource))
}
