//! Tasks, their graph, claims and verdicts.
//!
//! Invariants: a task has at most one attempt under way, and each attempt's fence exceeds all earlier ones. No task
//! is claimed before all that it waits for is done. Nothing is done on the word of someone who worked on it.
//!
//! Done and canceled tasks leave memory. Failed and abandoned ones stay, since they wait for the Chief.

mod adding;
mod alarms;
mod apply;
mod attempts;
mod beats;
mod benching;
mod budgets;
mod chores;
mod claiming;
mod delegating;
mod editing;
mod graph;
mod growing;
mod holding;
mod inquiring;
mod isolation;
mod lanes;
mod reporting;
mod returning;
mod rights;
mod routing;
mod schedule;
mod shipping;
mod steering;
mod tasks;
#[cfg(test)]
mod tests;
mod verdicts;
mod views;

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{
    Fence, Refusal, ServiceName, TaskId, Timestamp,
    delegation::{Event, Request},
    service_message::ServiceMessage,
    task::TaskState,
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Service};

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
    Overtime(TaskId),
    Deadline(TaskId),
    Kept(TaskId),
    /// A review soon after a change, and one when time alone will have changed something.
    Review,
    Later,
}

#[derive(Default)]
pub struct Memory {
    /// A reservation ran out, and the lease service has said nothing since.
    lease_is_silent: bool,
    /// Since when each topic has been wrong that has not been for long enough to raise.
    ripening: BTreeMap<String, Timestamp>,
}

type Cx<'a, 'b> = &'a mut Context<'b, Tasks>;
type Decided = Result<Outcome<Tasks>, Refusal>;

impl Tasks {
    fn dispatch(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Add(add) => self.add(add, cx),
            Request::Import(import) => self.import(import, cx),
            Request::Update(update) => self.update_task(update, cx),
            Request::MoveDate(dates) => self.move_date(dates, cx),
            Request::Hold(hold) => self.hold(hold, cx),
            Request::Resume(resume) => self.resume(resume, cx),
            Request::Halt(halt) => self.halt(halt, cx),
            Request::ScheduledRun(beat) => self.beat(beat, cx),
            Request::BeginReview(examine) => self.examine(examine, cx),
            Request::Ship(ship) => self.approve(ship, cx),
            Request::ReportShipped(shipped) => self.shipped(shipped, cx),
            Request::Impact(impact) => self.impact(impact),
            Request::HasProgressed(question) => self.progressed(question),
            Request::Claim(claim) => self.claim(claim, cx),
            Request::Renew(renew) => self.renew(renew, cx),
            Request::Progress(progress) => self.progress(progress, cx),
            Request::Submit(submit) => self.submit(submit, cx),
            Request::Fail(fail) => self.fail(fail, cx),
            Request::GiveUp(last) => self.fail_for_good(last, cx),
            Request::AskDelegator(ask) => self.inquire(ask, cx),
            Request::AnswerQuestion(reply) => self.respond(reply, cx),
            Request::SetupFailed(unprepared) => self.unprepared(unprepared, cx),
            Request::HarnessBlocked(hindered) => self.hindered(hindered, cx),
            Request::AddFiles(grow) => self.grow(grow, cx),
            Request::TakeOver(take) => self.take(&take.id, cx),
            Request::ResetCircuitBreaker(unbench) => self.unbench(&unbench.failure, cx),
            Request::ReturnToAuthor(back) => self.send_back(back, cx),
            Request::Triage(triage) => self.triage(triage, cx),
            Request::FollowBase(follow) => self.follow(follow, cx),
            Request::ReportFlakyCheck(flaked) => self.flaked(flaked, cx),
            Request::Revert(revert) => self.revert(revert, cx),
            Request::Release(release) => self.release(release, cx),
            Request::Verify(verify) => self.verify(verify, cx),
            Request::RequestReview(refer) => self.refer(refer, cx),
            Request::Block(block) => self.block(block, cx),
            Request::Unblock(unblock) => self.unblock(unblock, cx),
            Request::Cancel(cancel) => self.cancel(cancel, cx),
            Request::Reopen(reopen) => self.reopen(reopen, cx),
            Request::Show(show) => views::task_reply_with_overlaps(&show.id),
            Request::List(list) => self.list(list, cx),
            Request::Why(why) => self.why(&why.id, cx),
            Request::WatchBoard(watch) => self.watch(watch, cx),
        }
    }
}

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Tasks>()
}

impl Service for Tasks {
    const NAME: ServiceName = ServiceName::Delegation;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = Memory;

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        let is_isolated = cx.crew.is_isolated(cx.caller_name());
        let outcome = if is_isolated { self.decide_in_isolation(request, cx) } else { self.dispatch(request, cx) };
        self.report_attempts(cx);
        outcome
    }

    fn react(&self, cause: Cause<Timer>, cx: Cx) {
        match cause {
            Cause::Timer(Timer::Reservation(id)) => self.reservation_ran_out(&id, cx),
            Cause::Timer(Timer::Claim(id)) => self.claim_ran_out(&id, cx),
            Cause::Timer(Timer::Deadline(id)) => self.abandon(&id, cx),
            Cause::Timer(Timer::Overtime(id)) => self.overtime(&id, cx),
            Cause::Timer(Timer::Kept(id)) => self.stop_keeping(&id, cx),
            Cause::Timer(Timer::Review | Timer::Later) => self.review(cx),
            // That an alarm was raised, or a worker paused or resumed.
            Cause::Message(ServiceMessage::ForwardedReply { .. }) => {}
            Cause::Message(tell) => self.hear_from_lease(tell, cx),
            Cause::AgentUpdate(news) => {
                self.follow_run(&news, cx);
                self.stop_spending(&news, cx);
                self.keep_for_the_present(&news.name, cx);
                self.notice_resumption(&news, cx);
                self.report_earlier_claims(&news, cx);
                cx.confirm_quarantine(&news);
            }
            Cause::WaitEnded(_) => {}
        }
        self.report_attempts(cx);
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.record(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        let timers = self.live.iter().flat_map(|(id, entry)| {
            let claim_ms = entry.task.ttl_ms.filter(|_| entry.task.state == TaskState::Claimed);
            [
                entry.reservation.as_ref().map(|_| (Timer::Reservation(id.clone()), Deadline::After(RESERVATION))),
                claim_ms.map(|ms| (Timer::Claim(id.clone()), Deadline::after_ms(ms))),
                entry.time_allowed().map(|when| (Timer::Overtime(id.clone()), when)),
                entry.kept_for.as_ref().map(|_| (Timer::Kept(id.clone()), Deadline::After(returning::KEPT))),
                entry.running_deadline().map(|at| (Timer::Deadline(id.clone()), Deadline::At(at))),
            ]
        });
        timers.flatten().chain((self.version > 0).then(|| (Timer::Review, alarms::pause(0)))).collect()
    }

    fn rebuild_indexes(&mut self) {
        self.rebuild();
    }

    fn trace_of(&self, event: &Event) -> Option<&String> {
        self.live.get(event.task_id()?)?.task.trace.as_ref()
    }

    fn is_grant_valid(&self, fence: Fence) -> bool {
        self.attempt(fence).is_some_and(|entry| entry.revoked.is_none())
    }
}
