//! The merge queue. Each trial is merged onto the one before it and checked beside it, as if that will pass.
//!
//! Verdicts are given from the front only. So the head moves only to a commit that was itself checked, and a failure
//! counts only once all that it was stacked on has been merged. What was stacked on a failure is tried again without it.

use std::{
    collections::{BTreeSet, VecDeque},
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    sync::atomic::Ordering::Relaxed,
    task::Poll,
    time::{Duration, Instant},
};

use anyhow::Result;
use crewbus_protocol::{
    Fence, Refusal, TaskId,
    delegation::{Board, Card, Shipped, Show},
    task::{Commit, Task},
};
use tokio::signal::unix::Signal;

use super::{
    court::Court,
    rulings::Ruling,
    trial::{Finding, Matter, Trial},
};
use crate::{
    commands::ship,
    project::{INTEGRATION, config::Config},
    wrapper::idle::{Lookout, Until},
};

/// How often a red base is tried again though nothing has changed, since the cause may lie outside the repository.
const RECHECK: Duration = Duration::from_secs(600);
const SWEEP: Duration = Duration::from_secs(3_600);

struct Entry<'a> {
    trial: Rc<Trial<'a>>,
    hearing: Pin<Box<dyn Future<Output = Result<Finding>> + 'a>>,
    finding: Option<Finding>,
}

/// The last commit of the user's that could not be followed.
struct Unfollowed {
    commit: Commit,
    at: Instant,
    /// Whether the triage task had by then been handed in with nothing to merge.
    was_in_review: bool,
}

pub struct Queue<'a> {
    court: &'a Court,
    lookout: Lookout,
    stack: VecDeque<Entry<'a>>,
    /// `None` when the last one is out of date, or when another judge presides.
    board: Option<Board>,
    docket: VecDeque<TaskId>,
    /// The integration head, as the ledger has it.
    head: Option<Commit>,
    /// The tip of the user's branch, and the settings there.
    settings: Option<(Commit, Rc<Config>)>,
    /// The submissions that were referred under those settings.
    referred: BTreeSet<Fence>,
    unfollowed: Option<Unfollowed>,
    followed_last: bool,
    swept: Option<Instant>,
}

/// Ends when another trial has its finding.
async fn hear(stack: &mut VecDeque<Entry<'_>>) -> Result<()> {
    poll_fn(|cx| {
        for entry in stack.iter_mut().filter(|entry| entry.finding.is_none()) {
            if let Poll::Ready(finding) = entry.hearing.as_mut().poll(cx) {
                return Poll::Ready(finding.map(|finding| entry.finding = Some(finding)));
            }
        }
        Poll::Pending
    })
    .await
}

impl<'a> Queue<'a> {
    pub fn new(court: &'a Court, until: Until) -> Self {
        let lookout = Lookout::new(&court.client, &court.bench.repository, until);
        let (stack, board, docket, head, settings, referred, unfollowed, followed_last, swept) = Default::default();
        Self { court, lookout, stack, board, docket, head, settings, referred, unfollowed, followed_last, swept }
    }

    pub async fn sit(mut self, mut drain: Signal) -> Result<()> {
        let mut is_draining = false;
        loop {
            let mut is_over = false;
            tokio::select! {
                biased;
                heard = hear(&mut self.stack) => heard?,
                () = self.court.stirred.notified() => {}
                _ = drain.recv(), if !is_draining => {
                    is_draining = true;
                    self.lookout.forget();
                }
                board = self.lookout.next() => {
                    let board = board?;
                    is_over = is_draining || self.lookout.is_over(&board);
                    self.take_in(board).await?;
                }
            }
            self.settle().await?;
            self.fill().await?;
            self.court.busy.store(!self.stack.is_empty(), Relaxed);
            if is_over && self.stack.is_empty() {
                return Ok(());
            }
        }
    }

    /// Drops the trials from this one on. Their submissions are on the next board.
    fn cut(&mut self, from: usize) {
        if self.stack.len() > from {
            self.stack.split_off(from).iter().for_each(|entry| self.leave_unheard(&entry.trial));
            self.start_afresh();
        }
    }

    /// If it had been referred, it is still owed its second look.
    fn leave_unheard(&mut self, trial: &Trial) {
        trial.task().and_then(|task| task.fence).iter().for_each(|fence| _ = self.referred.remove(fence));
    }

    fn start_afresh(&mut self) {
        self.board = None;
        self.lookout.forget();
    }

    async fn take_in(&mut self, board: Board) -> Result<()> {
        let (court, project) = (self.court, &self.court.bench.project);
        if !court.presides().await? {
            (self.board, self.stack, self.referred) = Default::default();
            return Ok(());
        }
        let is_listed =
            |task: &Task| board.to_judge.iter().chain(&board.to_review).any(|card| card.fence == task.fence);
        let gone = self.stack.iter().position(|entry| entry.trial.task().is_some_and(|task| !is_listed(task)));
        self.cut(if board.head == self.head { gone.unwrap_or(usize::MAX) } else { 0 });
        self.head.clone_from(&board.head);
        court.flaky.borrow_mut().extend(board.flaky.iter().map(|flaky| flaky.check.clone()));
        if self.stack.is_empty() {
            self.mirror();
        }
        if board.to_ship.is_some() || !board.is_shipped && board.is_idle() {
            self.ship().await?;
        }
        if self.swept.is_none_or(|swept| swept.elapsed() > SWEEP) {
            self.swept = Some(Instant::now());
            if let Err(error) = court.sweep(self.head.as_ref()).await {
                court.say(format!("old worktrees and refs could not be cleared away: {error:#}"));
            }
        }
        let tip = project.base()?;
        if self.settings.as_ref().is_none_or(|(seen, _)| *seen != tip) {
            // What was referred is looked at again, since the user's commit may have given it a check.
            (self.settings, self.referred) = (Some((tip.clone(), project.config_at(&tip)?.into())), BTreeSet::new());
        }
        let is_unseen = |card: &&Card| {
            board.red_bases.is_empty() && card.fence.is_some_and(|fence| !self.referred.contains(&fence))
        };
        let cards = board.to_judge.iter().chain(board.to_review.iter().filter(is_unseen));
        let is_stacked =
            |card: &&Card| self.stack.iter().any(|entry| entry.trial.task().is_some_and(|task| task.id == card.id));
        self.docket = cards.filter(|card| !is_stacked(card)).map(|card| card.id.clone()).collect();
        self.board = Some(board);
        Ok(())
    }

    fn mirror(&self) {
        if let Some(head) = &self.head
            && let Err(error) = self.court.bench.project.git.mirror(head)
        {
            self.court
                .say(format!("{INTEGRATION} should be at {}, and will be moved when it can be: {error}", head.short()));
        }
    }

    /// If the bus is away, the next board brings it up again.
    async fn ship(&self) -> Result<()> {
        match ship::carry_out(&self.court.client, &self.court.bench.project).await {
            Ok(Some((Shipped { problem: Some(problem), .. }, _))) => self.court.say(format!("not shipped: {problem}")),
            Ok(Some((_, said))) => self.court.say(said),
            Err(error) if !error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code.is_passing()) => {
                return Err(error);
            }
            _ => {}
        }
        Ok(())
    }

    fn triage_is_in_review(&self) -> bool {
        self.board
            .iter()
            .any(|board| board.red_bases.iter().any(|red| board.to_review.iter().any(|card| card.id == red.id)))
    }

    async fn settle(&mut self) -> Result<()> {
        while let Some(finding) = self.stack.front_mut().and_then(|entry| entry.finding.take()) {
            let trial = self.stack.pop_front().expect("it has a front").trial;
            match trial.rule(finding, self.head.as_ref()).await? {
                Ruling::Merged(head) => {
                    self.head = Some(head);
                    self.mirror();
                    trial.tidy(self.head.as_ref())?;
                    // The last board may show a red base that this has mended.
                    self.board.take_if(|board| !board.red_bases.is_empty());
                }
                Ruling::LeftOut if trial.merge.get().is_none() => {}
                Ruling::LeftOut => self.cut(0),
                ruling @ (Ruling::Triaged | Ruling::Void) => {
                    if matches!(ruling, Ruling::Triaged) && trial.has_tried_the_users_commit()? {
                        let (commit, was_in_review) = (trial.tip.clone(), self.triage_is_in_review());
                        self.unfollowed = Some(Unfollowed { commit, at: Instant::now(), was_in_review });
                    }
                    self.leave_unheard(&trial);
                    self.cut(0);
                    self.start_afresh();
                }
            }
        }
        if let Some(front) = self.stack.front() {
            front.trial.is_first.send_replace(true);
            if front.trial.is_alone.get() {
                self.cut(1);
            }
        }
        Ok(())
    }

    /// Stacks one more trial, if there is room and the last has its merge.
    async fn fill(&mut self) -> Result<()> {
        let (court, Some((tip, config))) = (self.court, self.settings.clone()) else { return Ok(()) };
        let is_unbuilt = |entry: &Entry| {
            entry.finding.is_none() && (entry.trial.merge.get().is_none() || entry.trial.is_alone.get())
        };
        if self.board.is_none() || self.stack.len() >= config.parallel_checks() || self.stack.iter().any(is_unbuilt) {
            return Ok(());
        }
        let top = self.stack.iter().rev().find_map(|entry| entry.trial.merge.get().cloned());
        let base = top.map_or_else(|| court.bench.project.start(self.head.as_ref(), &tip), Ok)?;
        let Some(matter) = self.next_matter(&base, &tip).await? else { return Ok(()) };
        self.followed_last = matches!(matter, Matter::Base { .. });
        let ahead = self.stack.iter().filter_map(|entry| Some(entry.trial.task()?.id.clone())).collect();
        let trial = Rc::new(Trial::new(court, matter, [base, tip], config, ahead)?);
        trial.is_first.send_replace(self.stack.is_empty());
        let heard = trial.clone();
        self.stack.push_back(Entry { trial, hearing: Box::pin(async move { heard.hold().await }), finding: None });
        Ok(())
    }

    /// The user's commits and the crew's take turns, so that neither can keep the other waiting.
    async fn next_matter(&mut self, base: &Commit, tip: &Commit) -> Result<Option<Matter>> {
        loop {
            if (!self.followed_last || self.docket.is_empty()) && self.should_follow(base, tip)? {
                let triage = match self.board.as_ref().and_then(|board| board.red_bases.first()) {
                    Some(red) => Some(self.court.call(&Show { id: red.id.clone() }).await?.task.into()),
                    None => None,
                };
                return Ok(Some(Matter::Base { triage }));
            }
            let Some(id) = self.docket.pop_front() else { return Ok(None) };
            let task = self.court.call(&Show { id }).await?.task;
            let Some((submission, fence)) = task.submission.as_ref().zip(task.fence) else { continue };
            if submission.needs_review.is_none() || (self.referred.insert(fence) && !submission.for_chief) {
                return Ok(Some(Matter::Submission(task.into())));
            }
        }
    }

    fn should_follow(&self, base: &Commit, tip: &Commit) -> Result<bool> {
        let is_red = self.board.as_ref().is_some_and(|board| !board.red_bases.is_empty());
        if self.stack.iter().any(|entry| is_red || entry.trial.task().is_none()) {
            return Ok(false);
        }
        Ok(match self.unfollowed.as_ref().filter(|last| last.commit == *tip) {
            Some(last) => {
                is_red && (last.at.elapsed() > RECHECK || (self.triage_is_in_review() && !last.was_in_review))
            }
            None => is_red || !self.court.bench.project.git.is_ancestor(tip, base)?,
        })
    }
}
