//! The merge queue. Each candidate is merged onto the one before it and checked beside it, as if that will pass.
//!
//! Verdicts are given from the front only. So the head moves only to a commit that was itself checked, and a failure
//! counts only once all that it was stacked on has been merged. What was stacked on a failure is tried again without it.
//!
//! An error of ours is no verdict, and does not end the judge. The candidate is tried again, and after a few tries it
//! is left for a person, so that it holds nobody else up.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::Poll,
    time::{Duration, Instant},
};

use anyhow::Result;
use crewbus_protocol::{
    Fence, Refusal, TaskId,
    delegation::{Board, Card, Show},
    shorten,
    task::{Commit, Task},
};
use crewbus_repo::INTEGRATION;
use tokio::{signal::unix::Signal, time::sleep};

use super::{
    candidate::{CandidateSource, Finding, MergeCandidate, OwnersBranch},
    context::JudgeContext,
    verdicts::QueueOutcome,
};
use crate::{
    IdleOptions,
    board::BoardWatcher,
    session::HEALTHY,
    ship::{self, Shipment},
};

/// How often a red base, or a candidate that met an error, is tried again though nothing has changed. The cause may
/// lie outside the repository.
const RECHECK_INTERVAL: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3_600);
/// How many errors one candidate meets before it is left aside.
const TRIES: u32 = 3;
/// After an error of the queue's own, the pause doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// With `--until-idle`, a queue that cannot move at all gives up after this many errors in a row.
const ERRORS_BEFORE_EXIT: u32 = 6;

struct Entry<'a> {
    candidate: Rc<MergeCandidate<'a>>,
    checking: Pin<Box<dyn Future<Output = Result<Finding>> + 'a>>,
    finding: Option<Result<Finding>>,
}

/// The last commit of the user's that could not be followed.
struct Unfollowed {
    commit: Commit,
    at: Instant,
    /// Whether the triage task had by then been handed in with nothing to merge.
    was_in_review: bool,
    /// It met errors, and is not known to be at fault.
    is_unchecked: bool,
}

/// The errors that one candidate has met in a row.
struct Errors {
    count: u32,
    last_at: Instant,
}

pub struct Queue<'a> {
    context: &'a JudgeContext,
    watcher: BoardWatcher,
    stack: VecDeque<Entry<'a>>,
    /// `None` when the last one is out of date, or when another judge leads.
    board: Option<Board>,
    pending: VecDeque<TaskId>,
    /// The integration head, as the ledger has it.
    head: Option<Commit>,
    branch: Option<OwnersBranch>,
    /// The submissions that were referred under that branch's settings.
    referred: BTreeSet<Fence>,
    /// By submission, and for the user's branch under `None`.
    errors: BTreeMap<Option<Fence>, Errors>,
    /// The queue's own, since it last gave a verdict or had nothing to do.
    errors_in_a_row: u32,
    unfollowed: Option<Unfollowed>,
    followed_last: bool,
    swept: Option<Instant>,
}

/// Ends when another candidate has its finding.
async fn next_finding(stack: &mut VecDeque<Entry<'_>>) {
    poll_fn(|cx| {
        for entry in stack.iter_mut().filter(|entry| entry.finding.is_none()) {
            if let Poll::Ready(finding) = entry.checking.as_mut().poll(cx) {
                entry.finding = Some(finding);
                return Poll::Ready(());
            }
        }
        Poll::Pending
    })
    .await
}

impl<'a> Queue<'a> {
    pub fn new(context: &'a JudgeContext, idle: IdleOptions) -> Self {
        Self {
            context,
            watcher: BoardWatcher::new(&context.client, &context.worker.repository, idle),
            stack: VecDeque::new(),
            board: None,
            pending: VecDeque::new(),
            head: None,
            branch: None,
            referred: BTreeSet::new(),
            errors: BTreeMap::new(),
            errors_in_a_row: 0,
            unfollowed: None,
            followed_last: false,
            swept: None,
        }
    }

    pub async fn run(mut self, mut drain: Signal) -> Result<()> {
        let mut is_draining = false;
        loop {
            let mut board = None;
            tokio::select! {
                biased;
                () = next_finding(&mut self.stack) => {}
                () = self.context.candidate_changed.notified() => {}
                _ = drain.recv(), if !is_draining => {
                    is_draining = true;
                    self.watcher.forget();
                }
                next = self.watcher.next() => board = Some(next?),
            }
            let is_over =
                board.as_ref().is_some_and(|board| is_draining || (self.watcher.exits_when_idle() && board.is_idle()));
            if let Err(error) = self.step(board).await {
                self.recover(error, is_over).await?;
            }
            let is_busy = !self.stack.is_empty();
            self.context.reporter.update(|condition| condition.is_busy = is_busy);
            if !is_busy {
                self.context.let_slots_rest().await;
            }
            if is_over && !is_busy {
                return Ok(());
            }
        }
    }

    async fn step(&mut self, board: Option<Board>) -> Result<()> {
        let has_board = board.is_some();
        if let Some(board) = board {
            self.take_in(board).await?;
        }
        self.settle().await?;
        self.fill().await?;
        if has_board && self.stack.is_empty() && !self.errors.contains_key(&None) {
            self.note_progress().await;
        }
        Ok(())
    }

    async fn note_progress(&mut self) {
        self.errors_in_a_row = 0;
        self.context.reporter.declare_health(HEALTHY, None).await;
    }

    /// Shows an error in the judge's log and health, which puts it in `status`.
    async fn show_error(&self, text: String) {
        let text = self.context.secrets.redact(&text);
        self.context.log(&text);
        self.context.reporter.declare_health("degraded", Some(shorten(&text, 200))).await;
    }

    /// Starts over after a pause. A judge that was asked to exit gives the error instead, once it is plain that waiting
    /// does not help.
    async fn recover(&mut self, error: anyhow::Error, is_over: bool) -> Result<()> {
        self.errors_in_a_row += 1;
        if is_over || (self.watcher.exits_when_idle() && self.errors_in_a_row >= ERRORS_BEFORE_EXIT) {
            return Err(error);
        }
        self.show_error(format!("the queue cannot move, and is tried again: {error:#}")).await;
        self.cut(0);
        self.start_afresh();
        sleep(FIRST_PAUSE.saturating_mul(1 << (self.errors_in_a_row - 1).min(16)).min(LONGEST_PAUSE)).await;
        Ok(())
    }

    /// Drops the candidates from this one on. Their submissions are on the next board.
    fn cut(&mut self, from: usize) {
        if self.stack.len() > from {
            for entry in self.stack.split_off(from) {
                self.leave_unjudged(&entry.candidate);
            }
            self.start_afresh();
        }
    }

    /// If it had been referred, it is still owed its second look.
    fn leave_unjudged(&mut self, candidate: &MergeCandidate) {
        if let Some(fence) = candidate.fence() {
            self.referred.remove(&fence);
        }
    }

    fn start_afresh(&mut self) {
        self.board = None;
        self.watcher.forget();
    }

    async fn take_in(&mut self, board: Board) -> Result<()> {
        let context = self.context;
        if !context.leads_queue().await? {
            self.board = None;
            self.stack.clear();
            self.referred.clear();
            return Ok(());
        }
        let is_listed =
            |fence: Option<Fence>| board.to_judge.iter().chain(&board.to_review).any(|card| card.fence == fence);
        let is_gone = |task: &Task| !is_listed(task.fence);
        let gone = self.stack.iter().position(|entry| entry.candidate.task().is_some_and(is_gone));
        self.cut(if board.head == self.head { gone.unwrap_or(usize::MAX) } else { 0 });
        self.head.clone_from(&board.head);
        context.flaky_checks.borrow_mut().extend(board.flaky.iter().map(|flaky| flaky.check.clone()));
        if self.stack.is_empty() {
            self.mirror().await;
        }
        if board.to_ship.is_some() || !board.is_shipped && board.is_idle() {
            self.ship().await?;
        }
        if self.swept.is_none_or(|swept| swept.elapsed() > SWEEP_INTERVAL) {
            self.swept = Some(Instant::now());
            if let Err(error) = context.sweep(self.head.as_ref()).await {
                context.log(format!("old slots and refs could not be cleared away: {error:#}"));
            }
        }
        let tip = context.project().base().await?;
        if self.branch.as_ref().is_none_or(|branch| branch.tip != tip) {
            let config = context.project().config_at(&tip).await?.into();
            self.branch = Some(OwnersBranch { tip, config });
            // What was referred is looked at again, since the user's commit may have given it a check.
            self.referred.clear();
        }
        let is_spent = |fence: &Option<Fence>, errors: &mut Errors| {
            fence.is_some() && (!is_listed(*fence) || errors.last_at.elapsed() > RECHECK_INTERVAL)
        };
        for (fence, _) in self.errors.extract_if(.., is_spent) {
            self.referred.retain(|referred| Some(*referred) != fence);
        }

        let is_unseen = |card: &&Card| {
            board.red_bases.is_empty() && card.fence.is_some_and(|fence| !self.referred.contains(&fence))
        };
        let cards = board.to_judge.iter().chain(board.to_review.iter().filter(is_unseen));
        let is_stacked =
            |card: &&Card| self.stack.iter().any(|entry| entry.candidate.task().is_some_and(|task| task.id == card.id));
        self.pending = cards.filter(|card| !is_stacked(card)).map(|card| card.id.clone()).collect();
        self.board = Some(board);
        Ok(())
    }

    async fn mirror(&self) {
        if let Some(head) = &self.head
            && let Err(error) = self.context.project().mirror(head).await
        {
            self.context
                .log(format!("{INTEGRATION} should be at {}, and will be moved when it can be: {error}", head.short()));
        }
    }

    /// If the bus is away, the next board brings it up again.
    async fn ship(&self) -> Result<()> {
        let project = self.context.project();
        match ship::carry_out(ship::lock(project)?, &self.context.client, project).await {
            Ok(Some(Shipment::Failed(problem))) => self.context.log(format!("not shipped: {problem}")),
            Ok(Some(Shipment::Delivered(said))) => self.context.log(said),
            Ok(None) => {}
            Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code.is_transient()) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn triage_is_in_review(&self) -> bool {
        let is_in_review =
            |board: &Board| board.red_bases.iter().any(|red| board.to_review.iter().any(|card| card.id == red.id));
        self.board.as_ref().is_some_and(is_in_review)
    }

    /// Gives the verdicts that are due.
    async fn settle(&mut self) -> Result<()> {
        while let Some(finding) = self.stack.front_mut().and_then(|entry| entry.finding.take()) {
            let candidate = self.stack.pop_front().expect("it has a front").candidate;
            let outcome = match finding {
                Ok(finding) => candidate.report(finding, self.head.as_ref()).await,
                Err(error) => Err(error),
            };
            match outcome {
                Ok(outcome) => {
                    self.errors.remove(&candidate.fence());
                    self.follow_up(&candidate, outcome).await?;
                    self.note_progress().await;
                }
                Err(error) => self.meet_error(&candidate, &error).await?,
            }
        }
        if let Some(front) = self.stack.front() {
            front.candidate.is_first.send_replace(true);
            if front.candidate.is_alone.get() {
                self.cut(1);
            }
        }
        Ok(())
    }

    async fn follow_up(&mut self, candidate: &MergeCandidate<'_>, outcome: QueueOutcome) -> Result<()> {
        match outcome {
            QueueOutcome::Merged(head) => {
                self.head = Some(head);
                self.mirror().await;
                candidate.remove_spent_refs(self.head.as_ref()).await?;
                // The last board may show a red base that this has mended.
                self.board.take_if(|board| !board.red_bases.is_empty());
            }
            QueueOutcome::LeftOut if candidate.merge.get().is_none() => {}
            QueueOutcome::LeftOut => self.cut(0),
            QueueOutcome::Triaged | QueueOutcome::Void => {
                if matches!(outcome, QueueOutcome::Triaged) && candidate.has_tried_the_users_commit().await? {
                    self.leave_unfollowed(candidate, false);
                }
                self.leave_unjudged(candidate);
                self.cut(0);
                self.start_afresh();
            }
        }
        Ok(())
    }

    fn leave_unfollowed(&mut self, candidate: &MergeCandidate, is_unchecked: bool) {
        let was_in_review = self.triage_is_in_review();
        self.unfollowed =
            Some(Unfollowed { commit: candidate.tip.clone(), at: Instant::now(), was_in_review, is_unchecked });
    }

    async fn meet_error(&mut self, candidate: &MergeCandidate<'_>, error: &anyhow::Error) -> Result<()> {
        let errors = self.errors.entry(candidate.fence()).or_insert(Errors { count: 0, last_at: Instant::now() });
        errors.count += 1;
        errors.last_at = Instant::now();
        let count = errors.count;
        let cause = shorten(&candidate.sink.secrets.redact(&format!("{error:#}")), 2_000);
        let what = candidate.task().map_or("your branch", |task| task.id.as_str());
        candidate.sink.announce(&format!("{} could not check it: {cause}", self.context.name()));
        self.show_error(format!("{what} could not be checked: {cause}")).await;
        self.cut(0);
        self.start_afresh();
        match candidate.fence() {
            _ if count < TRIES => {
                self.leave_unjudged(candidate);
                sleep(FIRST_PAUSE * count).await;
            }
            Some(fence) => {
                self.referred.insert(fence);
                let finding = Finding::referred(format!("the judge could not check it, and will try again: {cause}"));
                candidate.report(finding, self.head.as_ref()).await?;
            }
            None => self.leave_unfollowed(candidate, true),
        }
        Ok(())
    }

    /// Stacks one more candidate, if there is room and the last has its merge.
    async fn fill(&mut self) -> Result<()> {
        let Some(branch) = self.branch.clone() else { return Ok(()) };
        let is_unbuilt = |entry: &Entry| {
            entry.finding.is_none() && (entry.candidate.merge.get().is_none() || entry.candidate.is_alone.get())
        };
        if self.board.is_none()
            || self.stack.len() >= branch.config.parallel_checks()
            || self.stack.iter().any(is_unbuilt)
        {
            return Ok(());
        }
        let base = match self.stack.iter().rev().find_map(|entry| entry.candidate.merge.get()) {
            Some(top) => top.clone(),
            None => self.context.project().start(self.head.as_ref(), &branch.tip).await?,
        };
        let Some(source) = self.next_source(&base, &branch.tip).await? else { return Ok(()) };
        self.followed_last = matches!(source, CandidateSource::Base { .. });
        let ahead = self.stack.iter().filter_map(|entry| Some(entry.candidate.task()?.id.clone())).collect();
        let candidate = Rc::new(MergeCandidate::new(self.context, source, base, branch, ahead).await?);
        candidate.is_first.send_replace(self.stack.is_empty());
        let checked = candidate.clone();
        self.stack.push_back(Entry {
            candidate,
            checking: Box::pin(async move { checked.check().await }),
            finding: None,
        });
        Ok(())
    }

    /// The user's commits and the crew's take turns, so that neither can keep the other waiting.
    async fn next_source(&mut self, base: &Commit, tip: &Commit) -> Result<Option<CandidateSource>> {
        loop {
            if (!self.followed_last || self.pending.is_empty()) && self.should_follow(base, tip).await? {
                let triage = match self.board.as_ref().and_then(|board| board.red_bases.first()) {
                    Some(red) => Some(self.context.call(&Show { id: red.id.clone() }).await?.task.into()),
                    None => None,
                };
                return Ok(Some(CandidateSource::Base { triage }));
            }
            let Some(id) = self.pending.pop_front() else { return Ok(None) };
            let task = self.context.call(&Show { id }).await?.task;
            let Some((submission, fence)) = task.submission.as_ref().zip(task.fence) else { continue };
            if submission.needs_review.is_none() || (self.referred.insert(fence) && !submission.for_chief) {
                return Ok(Some(CandidateSource::Submission(task.into())));
            }
        }
    }

    async fn should_follow(&self, base: &Commit, tip: &Commit) -> Result<bool> {
        let is_red = self.board.as_ref().is_some_and(|board| !board.red_bases.is_empty());
        if self.stack.iter().any(|entry| is_red || entry.candidate.task().is_none()) {
            return Ok(false);
        }
        let is_behind = async || anyhow::Ok(is_red || !self.context.project().git.is_ancestor(tip, base).await?);
        Ok(match self.unfollowed.as_ref().filter(|last| last.commit == *tip) {
            Some(last) if last.is_unchecked => last.at.elapsed() > LONGEST_PAUSE && is_behind().await?,
            Some(last) => {
                is_red && (last.at.elapsed() > RECHECK_INTERVAL || (self.triage_is_in_review() && !last.was_in_review))
            }
            None => is_behind().await?,
        })
    }
}
