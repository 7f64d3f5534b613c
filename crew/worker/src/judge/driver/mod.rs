//! Drives the merge queue. It turns boards and the progress of checks into events, and carries out the queue's actions
//! with git and the bus. The rules are all in `queue`.
//!
//! A failed action does not end the judge. The driver drops all its candidates, pauses, and starts over.

mod actions;

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::Poll,
    time::{Duration, Instant},
};

use anyhow::Result;
use crewbus_protocol::{
    delegation::{Board, TaskSummary},
    task::Task,
};
use tokio::{
    signal::unix::Signal,
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::sleep,
};

use super::{
    candidate::{MergeCandidate, OwnersBranch},
    context::JudgeContext,
    queue::{BoardView, CandidateId, Event, MergeQueue, SubmissionId},
};
use crate::board::{BoardWatcher, IdleOptions};

/// The pause after a failed action doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// With `--until-idle`, the judge exits after this many failed actions in a row.
const MAX_FAILURES_UNTIL_IDLE: u32 = 6;

pub struct QueueDriver<'a> {
    context: &'a JudgeContext,
    queue: MergeQueue,
    /// The queue's clock counts from this.
    started_at: Instant,
    board_watcher: BoardWatcher,
    candidates: BTreeMap<CandidateId, RunningCandidate<'a>>,
    /// The channel for the candidates' events. Each sends only a few, so it needs no bound.
    event_sender: UnboundedSender<Event>,
    event_receiver: UnboundedReceiver<Event>,
    /// The owner's branch as it was read last.
    branch: Option<OwnersBranch>,
    /// The task that was loaded last, which the queue may start next.
    loaded_task: Option<Box<Task>>,
    /// How many actions have failed since the queue last moved, or had nothing to do.
    consecutive_failures: u32,
}

struct RunningCandidate<'a> {
    candidate: Rc<MergeCandidate<'a>>,
    /// It is `None` once the check has ended. Dropping it kills the check's processes.
    check: Option<Pin<Box<dyn Future<Output = ()> + 'a>>>,
}

impl<'a> QueueDriver<'a> {
    pub fn new(context: &'a JudgeContext, idle: IdleOptions) -> Self {
        let (event_sender, event_receiver) = mpsc::unbounded_channel();
        Self {
            context,
            queue: MergeQueue::default(),
            started_at: Instant::now(),
            board_watcher: BoardWatcher::new(&context.client, &context.worker.repository, idle),
            candidates: BTreeMap::new(),
            event_sender,
            event_receiver,
            branch: None,
            loaded_task: None,
            consecutive_failures: 0,
        }
    }

    /// Runs until the queue is empty, and either `drain` has been signaled or, with `--until-idle`, the crew is idle.
    pub async fn run(mut self, mut drain: Signal) -> Result<()> {
        let mut is_draining = false;
        loop {
            let mut wants_to_exit = false;
            // The request for a board is canceled whenever another branch wins. So no board is older than our last
            // verdict.
            let result = tokio::select! {
                biased;
                Some(event) = self.event_receiver.recv() => self.process(event).await,
                never = poll_checks(&mut self.candidates) => match never {},
                _ = drain.recv(), if !is_draining => {
                    is_draining = true;
                    self.board_watcher.refresh();
                    Ok(())
                }
                board = self.board_watcher.next() => {
                    let board = board?;
                    wants_to_exit = is_draining || (self.board_watcher.exits_when_idle() && board.is_idle());
                    self.process_board(board).await
                }
            };
            match result {
                Ok(()) => {}
                Err(error) if wants_to_exit => return Err(error),
                Err(error) => self.recover(error).await?,
            }

            let is_busy = self.queue.is_busy();
            self.context.reporter.with_status(|status| status.is_busy = is_busy);
            if !is_busy {
                self.context.slots.settle().await;
                if wants_to_exit {
                    return Ok(());
                }
            }
        }
    }

    async fn process_board(&mut self, board: Board) -> Result<()> {
        let context = self.context;
        if context.queue_lock.try_lead(&context.client).await? {
            context.flaky_checks.borrow_mut().extend(board.flaky.iter().map(|flaky| flaky.check.clone()));
            self.process(Event::Board(board_view(&board))).await?;
        } else {
            self.process(Event::Standby).await?;
        }

        if !self.queue.is_busy() && !self.queue.has_branch_errors() {
            self.record_progress().await;
        }
        Ok(())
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

    /// Starts over after a failed action. With `--until-idle`, it returns the error once it is clear that waiting does
    /// not help.
    async fn recover(&mut self, error: anyhow::Error) -> Result<()> {
        self.consecutive_failures += 1;
        if self.board_watcher.exits_when_idle() && self.consecutive_failures >= MAX_FAILURES_UNTIL_IDLE {
            return Err(error);
        }
        self.show_error(&format!("the queue cannot move, and is tried again: {error:#}")).await;

        self.candidates.clear();
        self.process(Event::ActionFailed).await?;
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.consecutive_failures - 1));
        sleep(pause.min(MAX_PAUSE)).await;
        Ok(())
    }

    async fn record_progress(&mut self) {
        self.consecutive_failures = 0;
        self.context.reporter.report_healthy().await;
    }

    /// Shows an error in the judge's log and in its health, which `crewbus status` prints.
    async fn show_error(&self, text: &str) {
        let text = self.context.secrets.redact(text);
        self.context.log(&text);
        self.context.reporter.report_degraded(&text).await;
    }
}

/// Keeps the candidates' checks running. It never ends, because they send their results as events.
async fn poll_checks(candidates: &mut BTreeMap<CandidateId, RunningCandidate<'_>>) -> Infallible {
    poll_fn(|task_context| {
        for running in candidates.values_mut() {
            if let Some(check) = &mut running.check
                && check.as_mut().poll(task_context).is_ready()
            {
                running.check = None;
            }
        }
        Poll::Pending
    })
    .await
}

fn board_view(board: &Board) -> BoardView {
    let is_in_review = |triage: &TaskSummary| board.to_review.iter().any(|task| task.id == triage.id);
    BoardView {
        head: board.head.clone(),
        to_judge: board.to_judge.iter().filter_map(submission_id).collect(),
        to_review: board.to_review.iter().filter_map(submission_id).collect(),
        triage: board.red_bases.first().map(|triage| triage.id.clone()),
        is_triage_in_review: board.red_bases.iter().any(is_in_review),
        may_need_shipping: board.to_ship.is_some() || (!board.is_shipped && board.is_idle()),
    }
}

fn submission_id(task: &TaskSummary) -> Option<SubmissionId> {
    Some(SubmissionId { task: task.id.clone(), fence: task.fence? })
}
