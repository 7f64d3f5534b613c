//! Tasks, their graph, claims and verdicts.
//!
//! Invariants: a task has at most one attempt under way, and each attempt's fence exceeds all earlier ones. No task
//! is claimed before all that it waits for is done. Nothing is done on the word of someone who worked on it.
//!
//! Done and canceled tasks leave memory. Failed and abandoned ones stay, since they wait for the Chief.

mod adding;
mod apply;
mod attempts;
mod claiming;
mod graph;
mod lanes;
mod steering;
mod tasks;
#[cfg(test)]
mod tests;
mod verdicts;
mod views;

use std::time::Duration;

use crewbus_protocol::{
    Fence, Refusal, ServiceName, TaskId, Timestamp,
    delegation::{Event, Request},
    task::TaskState,
};
use crewbus_replica::{Cause, Context, Effects, Outcome, Service, When};

pub use crate::tasks::Tasks;

/// How long a claim waits for the lease service.
const RESERVATION: Duration = Duration::from_secs(3);
/// Woken when a task may have become claimable.
const WORK: &str = "work";
/// Woken by every change.
const BOARD: &str = "board";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Reservation(TaskId),
    Claim(TaskId),
    Deadline(TaskId),
}

#[derive(Default)]
pub struct Memory {
    /// A reservation ran out, and the lease service has said nothing since.
    lease_is_silent: bool,
}

type Cx<'a, 'b> = &'a mut Context<'b, Tasks>;
type Decided = Result<Outcome<Tasks>, Refusal>;

impl Service for Tasks {
    const NAME: ServiceName = ServiceName::Delegation;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const FINISHES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type Memory = Memory;

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Add(add) => self.add(add, cx),
            Request::Import(import) => self.import(import, cx),
            Request::Claim(claim) => self.claim(claim, cx),
            Request::Renew(renew) => self.renew(renew, cx),
            Request::Progress(progress) => self.progress(progress, cx),
            Request::Submit(submit) => self.submit(submit, cx),
            Request::Fail(fail) => self.fail(fail, cx),
            Request::Release(release) => self.release(release, cx),
            Request::Verify(verify) => self.verify(verify, cx),
            Request::Refer(refer) => self.refer(refer, cx),
            Request::Block(block) => self.block(block, cx),
            Request::Unblock(unblock) => self.unblock(unblock, cx),
            Request::Cancel(cancel) => self.cancel(cancel, cx),
            Request::Reopen(reopen) => self.reopen(reopen, cx),
            Request::Show(show) => views::task_reply(&show.id),
            Request::List(list) => self.list(list, cx),
            Request::Why(why) => self.why(&why.id, cx),
            Request::Watch(watch) => self.watch(watch, cx),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: Cx) {
        match cause {
            Cause::Timer(Timer::Reservation(id)) => self.reservation_ran_out(&id, cx),
            Cause::Timer(Timer::Claim(id)) => self.claim_ran_out(&id, cx),
            Cause::Timer(Timer::Deadline(id)) => self.abandon(&id, cx),
            Cause::Told(tell) => self.hear_from_lease(tell, cx),
            Cause::News(news) => self.follow_run(&news, cx),
            Cause::WaitEnded(_) => {}
        }
    }

    fn apply(&mut self, event: &Event, _: Timestamp, effects: &mut Effects<Timer>) {
        self.record(event, effects);
    }

    fn timers(&self) -> Vec<(Timer, When)> {
        let timers = self.live.iter().flat_map(|(id, entry)| {
            let claim_ms = entry.task.ttl_ms.filter(|_| entry.task.state == TaskState::Claimed);
            [
                entry.reservation.as_ref().map(|_| (Timer::Reservation(id.clone()), When::After(RESERVATION))),
                claim_ms.map(|ms| (Timer::Claim(id.clone()), When::after_ms(ms))),
                entry.running_deadline().map(|at| (Timer::Deadline(id.clone()), When::At(at))),
            ]
        });
        timers.flatten().collect()
    }

    fn reindex(&mut self) {
        self.rebuild();
    }

    fn trace_of(&self, event: &Event) -> Option<&String> {
        self.live.get(event.task_id()?)?.task.trace.as_ref()
    }

    fn still_grants(&self, fence: Fence) -> bool {
        self.attempt(fence).is_some_and(|entry| !entry.revoked)
    }
}
