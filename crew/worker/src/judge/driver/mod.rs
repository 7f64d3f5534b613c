//! Drives the merge queues of one repository, one for each stack. It turns boards and the progress of checks into
//! events. The rules are all in `crewbus-queue`.

mod actions;
mod missing_checks;
mod stack;

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    task::Poll,
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::Utc;
use crewbus_protocol::{
    Branch, RunId, StackId,
    delegation::{Board, OpenStack, WatchBoard},
};
use tokio::{signal::unix::Signal, time::sleep_until};

use self::stack::{StackDriver, StackEvent};
use super::{cleanup, context::JudgeContext};
use crate::{
    board::{BoardWatcher, IdleOptions},
    heartbeat::StatusReporter,
    session::AgentSession,
};

const CLEANUP_INTERVAL: Duration = Duration::from_secs(3_600);

pub struct JudgeDriver<'a> {
    context: &'a JudgeContext,
    reporter: StatusReporter,
    run: RunId,
    board_watcher: BoardWatcher,
    stacks: BTreeMap<Branch, StackDriver<'a>>,
    cleaned_up_at: Option<Instant>,
}

impl<'a> JudgeDriver<'a> {
    pub fn new(context: &'a JudgeContext, session: &AgentSession, idle: IdleOptions) -> Self {
        Self {
            context,
            reporter: session.reporter.clone(),
            run: session.run.id().clone(),
            board_watcher: BoardWatcher::new(&context.client, &context.worker, idle),
            stacks: BTreeMap::new(),
            cleaned_up_at: None,
        }
    }

    /// Runs until the queues are empty, and either `drain` has been signaled or, with `--until-idle`, the crew is idle.
    pub async fn run(mut self, mut drain: Signal) -> Result<()> {
        let project = self.context.project();
        let own_base = project.base_branch().await?;
        let is_primary = project.running_crews_base().is_none_or(|base| base == own_base);
        project.disambiguate_name(&self.context.call(&WatchBoard::default()).await?.stacks).await?;
        self.open_stack(&own_base, is_primary).await?;

        let mut is_draining = false;
        loop {
            let mut wants_to_exit = false;
            let retry_at = self.stacks.values().filter_map(StackDriver::retry_at).min();
            // The request for a board is canceled whenever another branch wins. So no board is older than our last
            // verdict.
            tokio::select! {
                biased;
                (base, event) = next_event(&mut self.stacks) => {
                    self.stacks.get_mut(&base).expect("it has sent the event").on_event(event).await;
                    self.reporter.with_status(|status| status.record_activity(Utc::now()));
                }
                _ = drain.recv(), if !is_draining => {
                    is_draining = true;
                    self.board_watcher.refresh();
                }
                () = sleep_until(retry_at.unwrap_or_else(Instant::now).into()), if retry_at.is_some() => {
                    for stack in self.stacks.values_mut() {
                        stack.end_pause_if_due();
                    }
                }
                board = self.board_watcher.next() => {
                    let board = board?;
                    // If it hangs while it reads the branch or starts a check, it must not look idle.
                    self.reporter.with_status(|status| status.is_busy |= !board.to_judge.is_empty());
                    wants_to_exit = is_draining || (self.board_watcher.exits_when_idle() && board.is_idle());
                    let has_opened_stack = self.open_missing_stacks(&board, &own_base).await;
                    self.process_board(&board, wants_to_exit).await;
                    wants_to_exit &= !has_opened_stack;
                    for stack in self.stacks.values_mut() {
                        if is_draining { stack.stop_trying_new_tests() } else { stack.try_new_tests_if_idle() }
                    }
                }
            }

            for stack in self.stacks.values_mut() {
                if stack.take_refresh_request() {
                    self.board_watcher.refresh();
                    wants_to_exit = false;
                }
                stack.give_up_if_failing(is_draining, self.board_watcher.exits_when_idle())?;
            }
            if self.settle().await && wants_to_exit {
                return Ok(());
            }
        }
    }

    /// Reports whether the judge is busy, and rests its slots if it is not. Returns whether it has nothing more to do.
    async fn settle(&self) -> bool {
        let is_busy = self.stacks.values().any(StackDriver::is_busy);
        self.reporter.with_status(|status| {
            status.is_busy = is_busy;
            status.last_activity = status.last_activity.filter(|_| is_busy);
        });
        if !is_busy {
            self.context.slots.settle().await;
        }
        !is_busy && self.stacks.values().all(|stack| stack.retry_at().is_none())
    }

    async fn open_stack(&mut self, base: &Branch, is_primary: bool) -> Result<()> {
        let stack = StackId { repository: self.context.worker.repository.clone(), base: base.clone() };
        let repository_name = self.context.project().repository_name();
        self.context.call(&OpenStack { stack, repository_name, is_primary }).await?;
        self.board_watcher.refresh();
        Ok(())
    }

    /// Opens a stack for each branch that has a submission and none yet. Returns whether it has opened any.
    async fn open_missing_stacks(&mut self, board: &Board, own_base: &Branch) -> bool {
        let has_stack = |base: &Branch| board.stacks.iter().any(|stack| stack.id.base == *base);
        let submissions = board.to_judge.iter().chain(&board.to_review);
        let mut bases: BTreeSet<&Branch> =
            submissions.filter_map(|task| task.base()).filter(|base| !has_stack(base)).collect();
        // The judge's own stack is closed while its branch is gone. If git fails, the next board asks again.
        if !has_stack(own_base) && matches!(self.context.project().read_branch(own_base).await, Ok(Some(_))) {
            bases.insert(own_base);
        }

        let has_primary = board.stacks.iter().any(|stack| stack.is_primary);
        let mut has_opened = false;
        for base in bases {
            match self.open_stack(base, base == own_base && !has_primary).await {
                Ok(()) => has_opened = true,
                Err(error) => self.reporter.report_degraded(&format!("{base} can have no stack: {error:#}")).await,
            }
        }
        has_opened
    }

    async fn process_board(&mut self, board: &Board, is_exiting: bool) {
        let context = self.context;
        context.history.replace_flaky_checks(&board.flaky);

        let is_closed = |base: &Branch, _: &mut StackDriver| !board.stacks.iter().any(|stack| stack.id.base == *base);
        let closed: Vec<_> = self.stacks.extract_if(.., is_closed).collect();
        for (_, stack) in closed {
            stack.close().await;
        }
        for summary in &board.stacks {
            let new_driver = || StackDriver::new(context, summary.clone(), self.reporter.clone(), self.run.clone());
            self.stacks
                .entry(summary.id.base.clone())
                .or_insert_with(new_driver)
                .on_board(board, summary, is_exiting)
                .await;
        }

        if self.stacks.values().any(StackDriver::is_leading)
            && let Err(error) = missing_checks::report(context, board, &self.stacks).await
        {
            tracing::debug!("the checks that tasks name could not be looked up: {error:#}");
        }
        if self.stacks.values().all(StackDriver::is_healthy) {
            self.reporter.report_healthy().await;
        }
        let is_cleanup_due = self.cleaned_up_at.is_none_or(|cleaned_up_at| cleaned_up_at.elapsed() > CLEANUP_INTERVAL);
        if is_cleanup_due && self.stacks.values().any(StackDriver::is_leading) {
            self.cleaned_up_at = Some(Instant::now());
            if let Err(error) = cleanup::remove_unused(context).await {
                context.log(format!("old slots and refs could not be cleared away: {error:#}"));
            }
        }
    }
}

/// Keeps the candidates' checks running, until one of them sends an event.
async fn next_event(stacks: &mut BTreeMap<Branch, StackDriver<'_>>) -> (Branch, StackEvent) {
    poll_fn(|task_context| {
        for (base, stack) in stacks.iter_mut() {
            if let Poll::Ready(event) = stack.poll_event(task_context) {
                return Poll::Ready((base.clone(), event));
            }
        }
        Poll::Pending
    })
    .await
}
