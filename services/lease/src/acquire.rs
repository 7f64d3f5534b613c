//! The `acquire` verb: granting a lease, or putting the request in the queue until it can be granted.

use crewbus_protocol::{
    Code, Refusal, RunId, ServiceName,
    definition::Permission,
    lease::{Acquire, DEFAULT_TTL_MS, EditLocation, Event, Lease, LeaseReply, Waiter},
    service_message::ServiceMessage,
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{
    refusals::lease_held,
    state::{Leases, Mode, QueuePosition, Timer, distinct},
};

/// How a request leaves the queue.
#[derive(PartialEq)]
pub(crate) enum WaitEnd {
    Granted,
    NotGranted,
}

impl Leases {
    /// A request that waits is decided here again each time that it is woken or repeated.
    /// `edit_location` is given if the lease is for an edit.
    pub(crate) fn acquire(
        &self,
        request: &Acquire,
        edit_location: Option<EditLocation>,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let run = cx.require_may_start()?;
        self.require_may_acquire(request, cx)?;

        let position = self.queue_position(cx.request_key);
        if let Some(position) = position
            && let Some(waiting_run) = &self.queue[&position].waiter.run
            && Some(waiting_run) != run.as_ref()
        {
            return Err(Code::StaleFence.because("the run that began this wait is over; ask again"));
        }

        let first_obstacle = self.obstacles(&request.resources, Mode::from_shared(request.shared), position).next();
        let Some(obstacle) = first_obstacle else {
            let reply = self.grant(request, run, edit_location, cx);
            if let Some(position) = position {
                self.leave_queue(position, WaitEnd::Granted, cx);
            }
            return reply.into();
        };
        if !cx.can_wait {
            return Err(lease_held(obstacle, cx));
        }

        match position {
            // The waiter is still there, so it keeps its position after a takeover.
            Some(position) => cx.effects().cancel_timer(Timer::WaiterReturn(position)),
            None => self.join_queue(request, run, cx)?,
        }
        Ok(Outcome::Wait(cx.request_key.to_owned()))
    }

    /// Checks the caller's permissions, its quota, and the policies of the entities that it wants to lock.
    fn require_may_acquire(&self, request: &Acquire, cx: &Context<Self>) -> Result<(), Refusal> {
        let is_exclusive = !request.shared;
        if is_exclusive && request.resources.iter().any(|resource| resource.is_file()) {
            cx.require_permission(Permission::CommitToRepo, "change the repository's files")?;
        }

        let held_count = self.count_held_by(cx.caller_name());
        cx.require_within_quota(held_count, |quotas| quotas.leases, "leases", "release some, or lease a directory")?;

        // An agent that may not write an entity may not lock out those that may.
        for resource in &request.resources {
            if is_exclusive && !resource.is_file() {
                self.require_may_write(resource, cx)?;
            }
        }
        Ok(())
    }

    fn grant(
        &self,
        request: &Acquire,
        run: Option<RunId>,
        edit_location: Option<EditLocation>,
        cx: &mut Context<Self>,
    ) -> Reply<Self> {
        let fence = self.last_fence.next();
        let lease = Lease {
            holder: cx.caller_name().clone(),
            resources: distinct(&request.resources),
            fence,
            ttl_ms: Some(request.ttl_ms.unwrap_or(DEFAULT_TTL_MS)),
            shared: request.shared,
            since: cx.now.wall,
            run,
            task_id: None,
            revoked: false,
            place: edit_location,
        };
        cx.record(Event::LeaseGranted { lease: lease.clone() });
        Reply::success(&LeaseReply { lease }).with_grant(fence)
    }

    fn join_queue(&self, request: &Acquire, run: Option<RunId>, cx: &mut Context<Self>) -> Result<(), Refusal> {
        let waiter = Waiter {
            agent: cx.caller_name().clone(),
            resources: distinct(&request.resources),
            shared: request.shared,
            since: cx.now.wall,
            run,
        };
        self.require_no_deadlock(&waiter)?;

        let queue_position = self.last_queue_position + 1;
        cx.record(Event::LeaseWaitBegan { queue_position, request_key: cx.request_key.to_owned(), waiter });
        Ok(())
    }

    /// Takes a request out of the queue, and notifies `delegation` of the tasks that it was blocking.
    pub(crate) fn leave_queue(&self, position: QueuePosition, end: WaitEnd, cx: &mut Context<Self>) {
        let Some(queued) = self.queue.get(&position) else { return };
        if let Some(blocked_tasks) = self.tasks_blocked_by_waiter.get(&position) {
            for task_id in blocked_tasks {
                cx.send_message(ServiceName::Delegation, ServiceMessage::FilesFreed { task_id: task_id.clone() });
            }
        }
        let event = Event::LeaseWaitEnded { queue_position: position, granted: end == WaitEnd::Granted };
        cx.record_for(&queued.waiter.agent, event);
    }
}
