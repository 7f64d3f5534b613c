//! Drives the merge queue of one stack.
//!
//! A failed action does not end the judge, or hold up its other stacks. The driver drops all its candidates, pauses, and
//! starts over.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use anyhow::Result;
use crewbus_protocol::{
    RunId, TaskId,
    delegation::{Board, StackSummary},
    task::{Commit, Task},
};
use crewbus_queue::{BoardView, CandidateId, Event, MergeQueue};
use crewbus_repo::Project;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::{
    heartbeat::StatusReporter,
    judge::{
        candidate::MergeCandidate,
        context::{JudgeContext, OwnersBranch},
        new_tests,
        queue_lock::QueueLock,
    },
    stack::{ShipLock, ShipOutcome, ship_if_ready},
};

/// The pause after a failed action doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const DIFF_RECHECK_INTERVAL: Duration = Duration::from_secs(3_600);
/// With `--until-idle`, the judge exits after this many failed actions in a row.
const MAX_FAILURES_UNTIL_IDLE: u32 = 6;

pub struct StackDriver<'a> {
    pub(super) context: &'a JudgeContext,
    /// The project, with the stack's branch as its base.
    pub(super) project: Project,
    /// The stack as the last board had it.
    pub(super) summary: StackSummary,
    pub(super) reporter: StatusReporter,
    queue: MergeQueue,
    /// The queue's clock counts from this.
    started_at: Instant,
    lock: QueueLock,
    is_leading: bool,
    pub(super) candidates: BTreeMap<CandidateId, RunningCandidate<'a>>,
    /// The run of a merged task's new tests without its change. Any candidate stops it, and it is begun again later.
    pub(super) new_tests_run: Option<NewTestsRun<'a>>,
    /// The task for which that run has last ended in an error. It is not tried again until another task's has.
    unreported_new_tests: Option<TaskId>,
    /// The channel for the candidates' events. Each sends only a few, so it needs no bound.
    pub(super) event_sender: UnboundedSender<Event>,
    event_receiver: UnboundedReceiver<Event>,
    /// The owner's branch as it was read last.
    pub(super) branch: Option<OwnersBranch>,
    /// The task that was loaded last, which the queue may start next.
    pub(super) loaded_task: Option<Box<Task>>,
    /// The head that the crew's branch was last meant to be at.
    pub(super) mirrored_head: Option<Commit>,
    /// When the stack's diffs were last looked after.
    diffs_stored: Option<DiffsStored>,
    pub(super) wants_new_board: bool,
    /// How many actions have failed since the queue last moved, or had nothing to do.
    pub(super) consecutive_failures: u32,
    /// The last of those failures, while the driver pauses because of it.
    pause: Option<Pause>,
}

struct DiffsStored {
    head: Option<Commit>,
    at: Instant,
    has_failed: bool,
}

struct Pause {
    until: Instant,
    error: anyhow::Error,
}

pub(super) struct NewTestsRun<'a> {
    task: TaskId,
    /// Dropping it kills the check's processes.
    future: Pin<Box<dyn Future<Output = Result<()>> + 'a>>,
}

/// Something that has happened to the checks of a stack.
pub enum StackEvent {
    OfCandidate(Event),
    NewTestsTried { task: TaskId, result: Result<()> },
}

pub(super) struct RunningCandidate<'a> {
    pub candidate: Rc<MergeCandidate<'a>>,
    /// It is `None` once the check has ended. Dropping it kills the check's processes.
    pub check: Option<Pin<Box<dyn Future<Output = ()> + 'a>>>,
}

impl<'a> StackDriver<'a> {
    pub fn new(context: &'a JudgeContext, summary: StackSummary, reporter: StatusReporter, run: RunId) -> Self {
        let (event_sender, event_receiver) = mpsc::unbounded_channel();
        let project = context.project().on_branch(&summary.id.base);
        Self {
            context,
            lock: QueueLock::new(&project, &summary.id.base, Some(run)),
            project,
            summary,
            reporter,
            queue: MergeQueue::default(),
            started_at: Instant::now(),
            is_leading: false,
            candidates: BTreeMap::new(),
            new_tests_run: None,
            unreported_new_tests: None,
            event_sender,
            event_receiver,
            branch: None,
            loaded_task: None,
            mirrored_head: None,
            diffs_stored: None,
            wants_new_board: false,
            consecutive_failures: 0,
            pause: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.queue.is_busy() || self.new_tests_run.is_some()
    }

    pub fn is_leading(&self) -> bool {
        self.is_leading
    }

    /// Whether it has no error to show. While it is busy, the outcome of its check will say.
    pub fn is_healthy(&self) -> bool {
        !self.queue.is_busy() && !self.queue.has_replay_errors() && self.consecutive_failures == 0
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.pause.as_ref().map(|pause| pause.until)
    }

    pub fn end_pause_if_due(&mut self) {
        if self.pause.take_if(|pause| pause.until <= Instant::now()).is_some() {
            self.wants_new_board = true;
        }
    }

    pub fn take_refresh_request(&mut self) -> bool {
        mem::take(&mut self.wants_new_board)
    }

    /// Returns the error of a judge that is to exit, once it is clear that waiting does not help.
    pub fn give_up_if_failing(&mut self, is_draining: bool, exits_when_idle: bool) -> Result<()> {
        let has_waited_enough =
            is_draining || (exits_when_idle && self.consecutive_failures >= MAX_FAILURES_UNTIL_IDLE);
        match self.pause.take_if(|_| has_waited_enough) {
            Some(pause) => Err(pause.error),
            None => Ok(()),
        }
    }

    /// Returns an event that a candidate has sent. Only when there is none do the checks run on, so that the queue can
    /// stop one before it takes its next step.
    pub fn poll_event(&mut self, task_context: &mut Context) -> Poll<StackEvent> {
        if let Poll::Ready(Some(event)) = self.event_receiver.poll_recv(task_context) {
            return Poll::Ready(StackEvent::OfCandidate(event));
        }
        for running in self.candidates.values_mut() {
            if let Some(check) = &mut running.check
                && check.as_mut().poll(task_context).is_ready()
            {
                running.check = None;
            }
        }
        if let Some(run) = &mut self.new_tests_run
            && let Poll::Ready(result) = run.future.as_mut().poll(task_context)
        {
            let task = run.task.clone();
            self.new_tests_run = None;
            return Poll::Ready(StackEvent::NewTestsTried { task, result });
        }
        Poll::Pending
    }

    pub async fn on_event(&mut self, event: StackEvent) {
        match event {
            StackEvent::OfCandidate(event) => {
                if let Err(error) = self.process(event).await {
                    self.recover(error).await;
                }
            }
            StackEvent::NewTestsTried { task, result } => {
                self.wants_new_board = true;
                if let Err(error) = result {
                    self.context.log(format!("{task}: the result of its new tests was not recorded: {error:#}"));
                    self.unreported_new_tests = Some(task);
                }
            }
        }
    }

    /// Begins to run a merged task's new tests without its change, if there are any and the queue has nothing to do.
    pub fn try_new_tests_if_idle(&mut self) {
        let is_idle = self.is_leading && !self.is_busy() && self.pause.is_none();
        if let Some(task) = self.summary.untried_tests.clone()
            && let Some(branch) = self.branch.clone()
            && is_idle
            && self.unreported_new_tests.as_ref() != Some(&task)
        {
            let future = Box::pin(new_tests::try_without_change(self.context, branch, task.clone()));
            self.new_tests_run = Some(NewTestsRun { task, future });
        }
    }

    pub fn stop_trying_new_tests(&mut self) {
        self.new_tests_run = None;
    }

    pub async fn on_board(&mut self, board: &Board, summary: &StackSummary, is_exiting: bool) {
        self.summary = summary.clone();
        if self.pause.is_some() {
            return;
        }
        match self.process_board(board, is_exiting).await {
            Ok(()) if !self.queue.is_busy() => self.consecutive_failures = 0,
            Ok(()) => {}
            Err(error) => self.recover(error).await,
        }
    }

    async fn process_board(&mut self, board: &Board, is_exiting: bool) -> Result<()> {
        self.is_leading = self.lock.try_lead(&self.context.client).await?;
        if !self.is_leading {
            return self.process(Event::Standby).await;
        }
        if self.ship().await? {
            self.wants_new_board = true;
            return Ok(());
        }
        self.process(Event::Board(BoardView::of_stack(board, &self.summary, is_exiting))).await?;
        if !self.queue.is_busy() {
            self.store_missing_diffs().await;
        }
        Ok(())
    }

    /// It does so once for each head, and again from time to time.
    async fn store_missing_diffs(&mut self) {
        let Some(branch) = self.branch.as_ref().filter(|_| self.summary.unshipped > 0) else { return };
        match &self.diffs_stored {
            Some(last) if last.has_failed && last.at.elapsed() < MAX_PAUSE => return,
            Some(last) if last.at.elapsed() > DIFF_RECHECK_INTERVAL => self.context.stored_diffs.forget(),
            Some(last) if !last.has_failed && last.head == self.summary.head => return,
            _ => {}
        }
        let result = self.context.store_missing_diffs(branch).await;
        if let Err(error) = &result {
            self.context.log(self.context.secrets.redact(&format!("some diffs are not stored yet: {error:#}")));
        }
        let head = self.summary.head.clone();
        self.diffs_stored = Some(DiffsStored { head, at: Instant::now(), has_failed: result.is_err() });
    }

    /// Ships an approved offer that is ready, unless a command of the Chief's is about to. Returns whether it has tried.
    async fn ship(&self) -> Result<bool> {
        if self.summary.approved_offer().is_none() || self.summary.is_base_missing() {
            return Ok(false);
        }
        let Some(lock) = ShipLock::try_take(&self.project)? else { return Ok(false) };
        match ship_if_ready(&lock, &self.context.client, &self.project, &self.summary.id).await? {
            ShipOutcome::Shipped(message) => self.context.log(message),
            ShipOutcome::Failed(problem) => self.context.log(format!("not shipped: {problem}")),
            ShipOutcome::NotYet | ShipOutcome::NotApproved => return Ok(false),
        }
        Ok(true)
    }

    /// Gives the queue an event and carries out the resulting actions, and does the same with each of their answers.
    async fn process(&mut self, event: Event) -> Result<()> {
        let mut actions = VecDeque::from(self.queue.handle(event, self.started_at.elapsed()));
        while let Some(action) = actions.pop_front() {
            if let Some(answer) = self.perform(action).await? {
                actions.extend(self.queue.handle(answer, self.started_at.elapsed()));
            }
        }
        Ok(())
    }

    /// Starts over after a failed action.
    async fn recover(&mut self, error: anyhow::Error) {
        self.consecutive_failures += 1;
        self.show_error(&format!("the queue cannot move, and is tried again: {error:#}")).await;

        self.candidates.clear();
        // Its actions would only discard those candidates, and ask for a board, which comes after the pause.
        self.queue.handle(Event::ActionFailed, self.started_at.elapsed());
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.consecutive_failures - 1));
        self.pause = Some(Pause { until: Instant::now() + pause.min(MAX_PAUSE), error });
    }

    /// Shows an error in the judge's log and in its health, which `crewbus status` prints.
    pub(super) async fn show_error(&self, text: &str) {
        let text = self.context.secrets.redact(text);
        self.context.log(&text);
        self.reporter.report_degraded(&text).await;
    }

    /// Deletes the crew's branch of a stack that the ledger no longer has.
    pub async fn close(self) {
        let Some(head) = self.summary.head.as_ref().filter(|_| self.is_leading) else { return };
        let emptied = StackSummary { is_primary: false, base_commit: Some(head.clone()), ..self.summary.clone() };
        if let Err(error) = self.project.mirror(&emptied, head, Some(head)).await {
            self.context.log(format!("the crew's branch for {} was not deleted: {error:#}", self.summary.id.base));
        }
    }
}
