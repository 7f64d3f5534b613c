//! Routes each request, timer and message to the rule that handles it.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Fence, Name, ServiceName, Timestamp,
    delegation::{Event, PreferredWorkers, Request},
    service_message::{AgentUpdate, ServiceMessage},
};
use crewbus_replica::{Cause, Deadline, Effects, Migration, Service};

use crate::{
    Context, Decided,
    attempt::prompt_marks::mark_ended_attempts,
    common::replies::task_reply_with_overlaps,
    merge::isolation::{IsolatedAccess, redacted_task_reply},
    state::{Tasks, Timer, migrations::MIGRATIONS},
};

/// What the leader knows and does not record.
#[derive(Default)]
pub struct LeaderMemory {
    /// Whether a reservation has timed out, with no message from the `lease` service since.
    pub(crate) lease_is_down: bool,
    /// The topics of the problems that have not yet lasted long enough for an alarm, and when each was first seen.
    pub(crate) pending_alarms: BTreeMap<String, Timestamp>,
    /// Those to whom each worker has left tasks in its latest claim. It is kept only so that `why` can name them.
    pub(crate) preferred_workers: BTreeMap<Name, PreferredWorkers>,
}

impl Service for Tasks {
    const NAME: ServiceName = ServiceName::Delegation;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;
    const MIGRATIONS: &'static [Migration] = MIGRATIONS;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = LeaderMemory;

    fn decide(&self, request: &Request, cx: &mut Context) -> Decided {
        let decided = if cx.crew.is_isolated(cx.caller_name()) {
            self.dispatch_for_isolated_judge(request, cx)
        } else {
            self.dispatch(request, cx)
        };
        self.report_attempt_changes(cx);
        mark_ended_attempts(cx);
        decided
    }

    fn react(&self, cause: Cause<Timer>, cx: &mut Context) {
        match cause {
            Cause::Timer(timer) => self.on_timer(timer, cx),
            // It only confirms that an alarm was raised, or that a worker was paused or resumed.
            Cause::Message(ServiceMessage::ForwardedReply { .. }) => {}
            Cause::Message(message) => self.on_lease_message(message, cx),
            Cause::AgentUpdate(update) => self.on_agent_update(&update, cx),
            Cause::WaitEnded(_) => {}
        }
        self.report_attempt_changes(cx);
        mark_ended_attempts(cx);
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.apply_event(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        self.running_timers()
    }

    fn rebuild_indexes(&mut self) {
        for entry in self.live.values() {
            self.index.add_status(entry);
            self.index.add_description(&entry.task);
        }
    }

    fn trace_of(&self, event: &Event) -> Option<&String> {
        let entry = self.live.get(event.task_id()?)?;
        entry.task.trace.as_ref()
    }

    fn is_grant_valid(&self, fence: Fence) -> bool {
        self.entry_with_fence(fence).is_some_and(|entry| entry.revoked_reason.is_none())
    }
}

impl Tasks {
    fn dispatch(&self, request: &Request, cx: &mut Context) -> Decided {
        match request {
            // These are in `plan`.
            Request::Add(request) => self.add(request, cx),
            Request::Import(request) => self.import(request, cx),
            Request::Update(request) => self.update(request, cx),
            Request::MoveDate(request) => self.move_date(request, cx),
            Request::ScheduledRun(request) => self.scheduled_run(request, cx),

            // These are in `claim`.
            Request::Claim(request) => self.claim(request, cx),
            Request::TakeOver(request) => self.take_over(&request.id, cx),

            // These are in `attempt`.
            Request::Renew(request) => self.renew(request, cx),
            Request::RecordProfile(request) => self.record_profile(request, cx),
            Request::Progress(request) => self.progress(request, cx),
            Request::Submit(request) => self.submit(request, cx),
            Request::Fail(request) => self.fail(request, cx),
            Request::GiveUp(request) => self.give_up(request, cx),
            Request::SetupFailed(request) => self.setup_failed(request, cx),
            Request::HarnessBlocked(request) => self.harness_blocked(request, cx),
            Request::Release(request) => self.release(request, cx),
            Request::AddFiles(request) => self.add_files(request, cx),
            Request::AskDelegator(request) => self.ask_delegator(request, cx),
            Request::AnswerQuestion(request) => self.answer_question(request, cx),
            Request::ReportPromptRollback(request) => self.resume_after_rollback(&request.prompt, cx),
            Request::ResetCircuitBreaker(request) => self.reset_circuit_breaker(&request.failure, cx),

            // These are in `control`.
            Request::Block(request) => self.block(request, cx),
            Request::Unblock(request) => self.unblock(request, cx),
            Request::Cancel(request) => self.cancel(request, cx),
            Request::Reopen(request) => self.reopen(request, cx),
            Request::Hold(request) => self.hold(request, cx),
            Request::Resume(request) => self.resume(request, cx),
            Request::Tell(request) => self.tell(request, cx),
            Request::Stop(request) => self.stop(request, cx),
            Request::Halt(request) => self.halt(request, cx),

            // These are in `merge`.
            Request::BeginReview(request) => self.begin_review(request, cx),
            Request::Verify(request) => self.verify(request, cx),
            Request::RequestReview(request) => self.request_review(request, cx),
            Request::ReturnToAuthor(request) => self.return_to_author(request, cx),
            Request::Triage(request) => self.triage(request, cx),
            Request::Rework(request) => self.rework(request, cx),
            Request::Revert(request) => self.revert(request, cx),
            Request::ReportFlakyCheck(request) => self.report_flaky_check(request, cx),
            Request::ReportMissingChecks(request) => self.report_missing_checks(request, cx),
            Request::ReportNewTests(request) => self.report_new_tests(request, cx),

            // These are in `stack`.
            Request::OpenStack(request) => self.open_stack(request, cx),
            Request::ConvertBranch(request) => self.convert_branch(request, cx),
            Request::ReportLanded(request) => self.report_landed(request, cx),
            Request::ReportReplay(request) => self.report_replay(request, cx),
            Request::ReportStackProblem(request) => self.report_stack_problem(request, cx),
            Request::ReportStrayCommit(request) => self.report_stray_commit(request, cx),
            Request::SettleStack(request) => self.settle_stack(request, cx),
            Request::MakeOffer(request) => self.make_offer(request, cx),
            Request::ApproveTasks(request) => self.approve_tasks(request, cx),
            Request::Ship(request) => self.ship(request, cx),
            Request::ReportShipped(request) => self.report_shipped(request, cx),

            // These are in `query`.
            Request::List(request) => self.list(request, cx),
            Request::Impact(request) => self.impact(request),
            Request::HasProgressed(request) => self.has_progressed(request),
            Request::Why(request) => self.why(&request.id, cx),
            Request::WatchBoard(request) => self.watch_board(request, cx),
            Request::ShowStack(request) => self.show_stack(request),

            Request::Show(request) => task_reply_with_overlaps(&request.id),
        }
    }

    fn dispatch_for_isolated_judge(&self, request: &Request, cx: &mut Context) -> Decided {
        match IsolatedAccess::for_request(request)? {
            IsolatedAccess::Full => self.dispatch(request, cx),
            IsolatedAccess::Redacted(id) => {
                // The request takes effect as usual, and only its reply is replaced.
                self.dispatch(request, cx)?;
                redacted_task_reply(id)
            }
        }
    }

    fn on_timer(&self, timer: Timer, cx: &mut Context) {
        match timer {
            Timer::Reservation(id) => self.expire_reservation(&id, cx),
            Timer::Claim(id) => self.expire_claim(&id, cx),
            Timer::AttemptTimeout(id) => self.revoke_timed_out_claim(&id, cx),
            Timer::Deadline(id) => self.abandon(&id, cx),
            Timer::KeptForAuthor(id) => self.stop_keeping_for_author(&id, cx),
            Timer::ScanAfterChange | Timer::ScheduledScan => self.scan_for_alarms(cx),
        }
    }

    fn on_agent_update(&self, update: &AgentUpdate, cx: &mut Context) {
        self.end_or_revoke_claims(update, cx);
        self.reconsider_after_agent_update(cx.effects());
        self.stop_attempts_over_budget(update, cx);
        self.stop_keeping_if_author_left(&update.name, cx);
        self.reset_circuit_breaker_if_resumed(update, cx);
        self.report_attempts_to_new_run(update, cx);
        cx.confirm_quarantine(update);
    }
}
