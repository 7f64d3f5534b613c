//! The merge queue, as a state machine with no I/O and no clock. Events go in and actions come out, and `driver.rs`
//! carries out the actions.
//!
//! Each candidate is merged on top of the one before it and checked at the same time, as if that one will pass. The
//! queue keeps these invariants, which the simulation in `tests` checks:
//!
//! - Verdicts are given only from the front. So the head moves only to a commit that was checked on that head, and a
//!   failure counts only once everything that it was stacked on has been merged.
//! - Whatever was stacked on a failure is checked again without it.
//! - An error of ours is never a verdict. The candidate is tried again, and after a few tries it is left for a person,
//!   so that it holds up nobody else.
//! - Nothing is lost. The ledger keeps the submissions, so a candidate that is discarded is on the next board.

mod board;
mod fill;
mod messages;
#[cfg(test)]
mod tests;
mod verdicts;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use crewbus_protocol::{Fence, TaskId, task::Commit};

pub use self::messages::{
    Action, Base, BoardView, BranchView, CandidateEvent, CandidateId, Event, LoadedSubmission, ReportOutcome, Source,
    SubmissionId, WaitsFor,
};
use super::finding::Finding;

/// How often a red base, or a submission that was referred for errors, is tried again although nothing has changed. The
/// cause may lie outside the repository.
const RECHECK_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct MergeQueue {
    /// The candidates that are being checked. Each is stacked on those before it.
    stack: VecDeque<Entry>,
    /// The submitted tasks that are not in the stack yet, in the order in which they will be.
    pending: VecDeque<TaskId>,
    /// The integration head in the ledger.
    head: Option<Commit>,
    /// It is `None` when the last board is out of date, or when another judge runs the queue. No candidate is started
    /// without one.
    board: Option<BoardView>,
    branch: Option<BranchView>,

    /// A referred submission gets one more look under each tip of the owner's branch. These have had theirs.
    rechecked: BTreeSet<Fence>,
    submission_errors: BTreeMap<Fence, ErrorCount>,
    /// How many errors in a row the candidates for the owner's branch have met.
    branch_errors: u32,
    unmerged_tip: Option<UnmergedTip>,
    /// Whether the last candidate to be started was for the owner's branch.
    branch_had_last_turn: bool,
    cleaned_up_at: Option<Duration>,
    last_id: u64,

    /// The time of the event that is being handled, and the actions that it has caused so far.
    now: Duration,
    actions: Vec<Action>,
}

/// One candidate in the stack.
struct Entry {
    id: CandidateId,
    /// It is `None` for the owner's branch.
    submission: Option<SubmissionId>,
    /// The tip of the owner's branch when the candidate was started.
    tip: Commit,
    base_has_tip: bool,
    merge: Option<Commit>,
    knows_it_is_front: bool,
    must_run_alone: bool,
    result: Option<CheckResult>,
}

enum CheckResult {
    Finding(Finding),
    /// It holds the cause.
    Error(String),
}

/// The errors that one submission has met in a row.
#[derive(Default)]
struct ErrorCount {
    count: u32,
    last_at: Duration,
}

/// The last tip of the owner's branch that could not be merged.
struct UnmergedTip {
    commit: Commit,
    tried_at: Duration,
    reason: UnmergedReason,
}

enum UnmergedReason {
    /// It fails the check, or conflicts with the crew's work.
    Broken { was_triage_in_review: bool },
    /// Errors of ours kept it from being checked, so it is not known to be at fault.
    Errors,
}

impl MergeQueue {
    /// Takes one event, and returns the actions to carry out, in order. `now` is read from a monotonic clock.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Action> {
        self.now = now;
        match event {
            Event::Board(board) => self.on_board(board),
            Event::BranchRead(branch) => {
                self.on_branch_read(branch);
                self.advance();
            }
            Event::Standby => self.on_standby(),
            Event::Candidate(id, event) => self.on_candidate_event(id, event),
            Event::Reported(outcome) => {
                self.on_reported(outcome);
                self.advance();
            }
            Event::BaseFound(base) => self.choose_next_candidate(base),
            Event::SubmissionLoaded { base, submission } => self.on_submission_loaded(base, submission),
            Event::ActionFailed => self.start_over(),
        }
        std::mem::take(&mut self.actions)
    }

    /// Whether any candidate is being checked.
    pub fn is_busy(&self) -> bool {
        !self.stack.is_empty()
    }

    /// Whether errors have kept the owner's branch from being checked, the last time that it was tried.
    pub fn has_branch_errors(&self) -> bool {
        self.branch_errors > 0
    }

    fn on_candidate_event(&mut self, id: CandidateId, event: CandidateEvent) {
        // A candidate may have sent an event just before it was discarded.
        let Some(entry) = self.stack.iter_mut().find(|entry| entry.id == id) else { return };
        match event {
            CandidateEvent::MergeBuilt(merge) => entry.merge = Some(merge),
            CandidateEvent::MustRunAlone => entry.must_run_alone = true,
            CandidateEvent::MayRunWithOthers => entry.must_run_alone = false,
            CandidateEvent::Checked(finding) => entry.result = Some(CheckResult::Finding(finding)),
            CandidateEvent::Errored(cause) => entry.result = Some(CheckResult::Error(cause)),
        }
        self.advance();
    }

    /// Deals with the front candidate if it has a result, and otherwise tries to add a candidate.
    fn advance(&mut self) {
        let Some(front) = self.stack.front_mut() else { return self.fill() };
        let id = front.id;
        match front.result.take() {
            Some(CheckResult::Finding(finding)) => {
                self.actions.push(Action::Report { id, finding, head: self.head.clone() });
            }
            Some(CheckResult::Error(cause)) => self.on_front_errored(cause),
            None => {
                if !front.knows_it_is_front {
                    front.knows_it_is_front = true;
                    self.actions.push(Action::MoveToFront(id));
                }
                if front.must_run_alone {
                    self.discard_from(1);
                }
                self.fill();
            }
        }
    }

    /// Discards the candidates from this position on, if there are any. Their submissions are on the next board.
    fn discard_from(&mut self, position: usize) {
        if position >= self.stack.len() {
            return;
        }
        for entry in self.stack.split_off(position) {
            self.allow_recheck(&entry);
            self.actions.push(Action::Discard(entry.id));
        }
        self.wait_for_new_board();
    }

    /// Discards every candidate, and waits for a new board.
    fn start_over(&mut self) {
        if self.stack.is_empty() {
            self.wait_for_new_board();
        } else {
            self.discard_from(0);
        }
    }

    fn wait_for_new_board(&mut self) {
        self.board = None;
        self.actions.push(Action::RefreshBoard);
    }

    /// If this candidate was the second look at a referred submission, that look has not been completed.
    fn allow_recheck(&mut self, entry: &Entry) {
        if let Some(submission) = &entry.submission {
            self.rechecked.remove(&submission.fence);
        }
    }

    fn is_base_red(&self) -> bool {
        self.board.as_ref().is_some_and(|board| board.triage.is_some())
    }

    fn is_triage_in_review(&self) -> bool {
        self.board.as_ref().is_some_and(|board| board.is_triage_in_review)
    }
}
