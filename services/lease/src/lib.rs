//! The `lease` service: shared and exclusive leases on resources, and entities, which are resources that hold a value.
//!
//! It promises that:
//! - no two leases overlap, unless both are shared;
//! - each grant's fence is higher than all earlier ones;
//! - a request gets all of its resources or none, and never overtakes an earlier waiter that it conflicts with;
//! - nobody writes an entity that is leased to someone else.
//!
//! The state has no countdowns, so that a renewal needs no record. A renewal restarts a timer in the leader's memory,
//! and only the expiry is recorded. A new leader restarts every timer, so expiry can be late but never early.
//! The lease on a task's files has no timer at all, because `delegation` says when the attempt is over.
//!
//! `state` has the stored types and applies events to them. The other modules hold the rules, and change nothing.

mod acquire;
mod agent_updates;
mod deadlock;
mod edit;
mod entities;
mod list;
mod policies;
mod proposals;
mod refusals;
mod release;
mod renew;
mod state;
mod task_files;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crewbus_protocol::{
    Fence, Refusal, ServiceName, Timestamp,
    lease::{Event, Request},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Reply, Service, StatefulService};

pub use crate::state::{Leases, Timer};
use crate::{acquire::WaitEnd, entities::entity_reply};

/// After a takeover, a waiter has this long to repeat its request and keep its position in the queue.
const WAITER_RETURN_TIMEOUT: Duration = Duration::from_secs(5);

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Leases>()
}

impl Service for Leases {
    const NAME: ServiceName = ServiceName::Lease;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::Acquire(request) => self.acquire(request, None, cx),
            Request::AcquireForEdit(request) => self.acquire_for_edit(request, cx),
            Request::LeaveUnmerged(request) => self.leave_unmerged(request.fence, cx),
            Request::ShowUnmerged(request) => self.show_unmerged(&request.file),
            Request::Renew(request) => self.renew(request, cx),
            Request::RenewAll(_) => self.renew_all(cx),
            Request::Release(request) => self.release(request, cx),
            Request::ForceRelease(request) => self.force_release(request, cx),
            Request::Check(request) => self.check(request, cx),
            Request::List(request) => self.list(request),
            Request::Policy(policy) => self.set_policy(policy, cx),
            Request::ListPolicies(_) => Reply::success(&self.list_policies()).into(),
            Request::Write(request) => self.write(request, cx),
            Request::Propose(request) => self.propose(request, cx),
            Request::Resolve(request) => self.resolve(request, cx),
            Request::ShowEntity(request) => entity_reply(&request.entity).into(),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: &mut Context<Self>) {
        match cause {
            Cause::Timer(Timer::LeaseExpiry(fence)) => self.expire(fence, cx),
            Cause::Timer(Timer::WaiterReturn(position)) => self.leave_queue(position, WaitEnd::NotGranted, cx),
            Cause::WaitEnded(request_key) => {
                if let Some(position) = self.queue_position(&request_key) {
                    self.leave_queue(position, WaitEnd::NotGranted, cx);
                }
            }
            Cause::Message(message) => self.handle_task_files_message(message, cx),
            Cause::AgentUpdate(update) => self.handle_agent_update(&update, cx),
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.apply_event(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        let mut timers = Vec::new();
        for lease in self.held.values() {
            if let Some(ttl_ms) = lease.ttl_ms {
                timers.push((Timer::LeaseExpiry(lease.fence), Deadline::after_ms(ttl_ms)));
            }
        }
        for position in self.queue.keys() {
            timers.push((Timer::WaiterReturn(*position), Deadline::After(WAITER_RETURN_TIMEOUT)));
        }
        timers
    }

    fn rebuild_indexes(&mut self) {
        self.index_all();
    }

    fn is_grant_valid(&self, fence: Fence) -> bool {
        self.held.get(&fence).is_some_and(|lease| !lease.revoked)
    }
}
