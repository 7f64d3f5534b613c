//! The merge queue of one stack, as a state machine with no I/O and no clock. Events go in and actions come out. A judge
//! carries the actions out with git and the bus, and the simulator does so with a model of git.
//!
//! A *candidate* is a submission, or a replay of the whole stack on the owner's branch. Each is built on top of the one
//! before it and checked at the same time, as if that one will pass. The queue keeps these invariants, which the
//! simulation in `tests` checks:
//!
//! - Verdicts are given only from the front. So the head moves only to a commit that was checked on that head, and a
//!   failure counts only once everything that it was built on has passed.
//! - Whatever was built on a failure is checked again without it.
//! - A replay starts only when no submission is being checked, and the two take turns. So a check is never thrown away
//!   because the owner has committed, and neither can keep the other waiting for ever.
//! - An error of ours is never a verdict. The candidate is tried again, and after a few tries it is left for a person,
//!   so that it holds up nobody else.
//! - Nothing is lost. The ledger keeps the submissions, so a candidate that is discarded is on the next board.

mod board;
mod fill;
mod finding;
mod messages;
#[cfg(test)]
mod tests;
mod verdicts;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use crewbus_protocol::{Fence, TaskId, task::Commit};

pub use self::{
    finding::{BrokenBase, Finding},
    messages::{
        Action, BoardView, BranchView, CandidateEvent, CandidateId, Event, LoadedSubmission, ReportOutcome, Source,
        SubmissionId, WaitsFor,
    },
};

/// How often a red base, or a submission that was referred for errors, is tried again although nothing has changed. The
/// cause may lie outside the repository.
const RECHECK_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct MergeQueue {
    /// The candidates that are being checked. Each is built on those before it.
    candidates: VecDeque<Entry>,
    /// The submitted tasks that are not candidates yet, in the order in which they will be.
    pending: VecDeque<TaskId>,
    /// The head of the stack in the ledger.
    head: Option<Commit>,
    /// It is `None` when the last board is out of date, or when another judge runs the queue. No candidate is started
    /// without one.
    board: Option<BoardView>,
    branch: Option<BranchView>,

    /// A referred submission gets one more look under each tip of the owner's branch. These have had theirs.
    rechecked: BTreeSet<Fence>,
    submission_errors: BTreeMap<Fence, ErrorCount>,
    /// How many errors in a row the replays have met.
    replay_errors: u32,
    failed_replay: Option<FailedReplay>,
    /// How many more submissions may start before the next replay.
    submissions_before_replay: usize,
    /// Whether the last candidate to succeed was a replay.
    was_just_replayed: bool,
    last_id: u64,

    /// The time of the event that is being handled, and the actions that it has caused so far.
    now: Duration,
    actions: Vec<Action>,
}

/// One candidate.
struct Entry {
    id: CandidateId,
    /// It is `None` for a replay.
    submission: Option<SubmissionId>,
    /// What a replay would have been about when the candidate was started.
    situation: Situation,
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

/// All that the outcome of a replay depends on. One that has failed is tried again at once when any of it changes.
#[derive(Clone, PartialEq)]
struct Situation {
    tip: Commit,
    revision: u64,
    approved_offer: Option<u64>,
}

/// The last replay that did not move the stack.
struct FailedReplay {
    situation: Situation,
    tried_at: Duration,
    reason: FailureReason,
}

enum FailureReason {
    /// The base fails the check, or the Chief has been asked about it.
    Held { was_red: bool, was_triage_in_review: bool },
    /// Errors of ours kept it from being checked, so the base is not known to be at fault.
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
            Event::SubmissionLoaded(submission) => self.on_submission_loaded(submission),
            Event::ActionFailed => self.start_over(),
        }
        std::mem::take(&mut self.actions)
    }

    /// Whether any candidate is being checked.
    pub fn is_busy(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// Whether the last replay has met an error.
    pub fn has_replay_errors(&self) -> bool {
        self.replay_errors > 0
    }

    fn on_candidate_event(&mut self, id: CandidateId, event: CandidateEvent) {
        // A candidate may have sent an event just before it was discarded.
        let Some(entry) = self.candidates.iter_mut().find(|entry| entry.id == id) else { return };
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
        let Some(front) = self.candidates.front_mut() else { return self.fill() };
        let id = front.id;
        let is_submission = front.submission.is_some();
        match front.result.take() {
            // The owner may have repaired the base already, or changed the check along with the code.
            Some(CheckResult::Finding(Finding::BrokenBase(_))) if is_submission && self.should_replay() => {
                self.submissions_before_replay = 0;
                self.start_over();
            }
            Some(CheckResult::Finding(finding)) => {
                self.actions.push(Action::Report { id, finding, head: self.head.clone() });
            }
            Some(CheckResult::Error(cause)) => self.on_front_errored(cause),
            None => {
                let front = self.candidates.front_mut().expect("it was there a moment ago");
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
        if position >= self.candidates.len() {
            return;
        }
        for entry in self.candidates.split_off(position) {
            self.allow_recheck(&entry);
            self.actions.push(Action::Discard(entry.id));
        }
        self.wait_for_new_board();
    }

    /// Discards every candidate, and waits for a new board.
    fn start_over(&mut self) {
        if self.candidates.is_empty() {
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
