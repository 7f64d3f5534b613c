//! Shared and exclusive leases on resources, and the policies of entities that several agents write.
//!
//! Invariant: no two leases overlap unless both are shared, and each grant's fence exceeds all earlier ones.
//!
//! There is no countdown here. Renewals restart a timer in the leader's memory, and only its end is recorded.
//! A task's files have no timer at all: delegation says when its attempt is over.

mod acquire;
mod edits;
mod entities;
mod holding;
mod policies;
mod reactions;
mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crewbus_protocol::{
    Fence, Refusal, ServiceName, Timestamp,
    lease::{Event, Request},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Reply, Service};

pub use crate::table::Leases;

/// After a takeover, a waiter has this long to repeat its request and keep its place.
const RETURN_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Lease(Fence),
    Place(u64),
}

type Cx<'a, 'b> = &'a mut Context<'b, Leases>;
type Decided = Result<Outcome<Leases>, Refusal>;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Leases>()
}

impl Service for Leases {
    const NAME: ServiceName = ServiceName::Lease;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Acquire(acquire) => self.acquire(acquire, None, cx),
            Request::AcquireForEdit(edit) => self.edit(edit, cx),
            Request::LeaveUnmerged(leave) => self.leave(leave.fence, cx),
            Request::ShowUnmerged(show) => Reply::success(&self.unmerged.report(&show.file)).into(),
            Request::Renew(renew) => self.renew(renew, cx),
            Request::RenewAll(_) => self.keep(cx),
            Request::Release(release) => self.release(release, cx),
            Request::ForceRelease(force) => self.force(force, cx),
            Request::Check(check) => self.check(check, cx),
            Request::List(list) => self.list(list),
            Request::Policy(policy) => self.set_policy(policy, cx),
            Request::ListPolicies(_) => Reply::success(&self.entities.report()).into(),
            Request::Write(write) => self.write(write, cx),
            Request::Propose(propose) => self.propose(propose, cx),
            Request::Resolve(resolve) => self.resolve(resolve, cx),
            Request::ShowEntity(show) => policies::entity_reply(&show.entity),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: Cx) {
        match cause {
            Cause::Timer(Timer::Lease(fence)) => self.expire(fence, cx),
            Cause::Timer(Timer::Place(place)) => self.leave_queue(place, false, cx),
            Cause::WaitEnded(ticket) => {
                self.place_of(&ticket).into_iter().for_each(|place| self.leave_queue(place, false, cx))
            }
            Cause::Message(tell) => self.obey(tell, cx),
            Cause::AgentUpdate(news) => self.follow_run(news, cx),
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.entities.record(event, at);
        self.unmerged.record(event, &self.held);
        self.record(event, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        let leases =
            self.held.values().filter_map(|lease| Some((Timer::Lease(lease.fence), Deadline::after_ms(lease.ttl_ms?))));
        leases.chain(self.queue.keys().map(|place| (Timer::Place(*place), Deadline::After(RETURN_WITHIN)))).collect()
    }

    fn rebuild_indexes(&mut self) {
        self.rebuild();
    }

    fn is_grant_valid(&self, fence: Fence) -> bool {
        self.held.get(&fence).is_some_and(|lease| !lease.revoked)
    }
}
