//! The events that the merge queue takes in, and the actions that it gives out.

use std::{collections::BTreeSet, time::Duration};

use crewbus_protocol::{
    Fence, TaskId,
    delegation::{Board, StackSummary, TaskSummary},
    task::{Commit, Task},
};

use crate::finding::Finding;

/// Something that has happened. Three of the events answer an [`Action`].
#[derive(Debug)]
pub enum Event {
    /// A new board has come, and this judge runs the queue.
    Board(BoardView),
    /// Another judge runs the queue, or the owner's branch is gone.
    Standby,
    Candidate(CandidateId, CandidateEvent),
    /// An action has failed. The driver has dropped the actions after it, and all its candidates.
    ActionFailed,

    /// Answers [`Action::ReadBranch`].
    BranchRead(BranchView),
    /// Answers [`Action::LoadSubmission`]. It is `None` if the task no longer has one.
    SubmissionLoaded(Option<LoadedSubmission>),
    /// Answers [`Action::Report`].
    Reported(ReportOutcome),
}

/// Progress in the check of one candidate.
#[derive(Debug)]
pub enum CandidateEvent {
    /// Its commit has been made, so another candidate can be built on it.
    MergeBuilt(Commit),
    /// It has failed, and wants no other candidate beside it while it finds out why.
    MustRunAlone,
    MayRunWithOthers,
    Checked(Finding),
    /// An error of ours has kept it from being checked or reported. It holds the cause.
    Errored(String),
}

/// Something for the driver to do.
///
/// An action that has an answer is always the last of its list. The driver gives the queue that answer before any other
/// event.
#[derive(Debug)]
pub enum Action {
    /// Read the owner's branch, and answer with [`Event::BranchRead`] or, if it is gone, [`Event::Standby`].
    ReadBranch,
    /// Read the task from the bus, and answer with [`Event::SubmissionLoaded`].
    LoadSubmission(TaskId),
    /// Report the finding to the bus, and answer with [`Event::Reported`] or [`CandidateEvent::Errored`].
    Report {
        id: CandidateId,
        finding: Finding,
        head: Option<Commit>,
    },

    /// Start to build a candidate on `base`, and check it. If it is a submission, it is the one that was loaded last.
    Start {
        id: CandidateId,
        source: Source,
        base: Commit,
        tasks_ahead: BTreeSet<TaskId>,
    },
    /// Tell the candidate that everything that it was stacked on has been merged.
    MoveToFront(CandidateId),
    /// Stop the candidate if it is still running, and free its slot.
    Discard(CandidateId),
    /// Show an error of ours in the logs and in the judge's health.
    ShowError {
        id: CandidateId,
        cause: String,
    },
    /// Leave a submission for a person, because of repeated errors.
    Refer {
        id: CandidateId,
        reason: String,
    },
    /// Record in the ledger that repeated errors keep the stack from being replayed.
    ReportReplayError(String),
    /// The queue has moved, so the judge is healthy.
    RecordProgress,
    Pause(Duration),
    /// Fetch the next board at once, without waiting for it to change.
    RefreshBoard,

    /// Move the crew's branch to this head.
    MirrorHead(Commit),
    /// Delete the refs of the attempts at a candidate's task, now that it is on the stack.
    DeleteRefs(CandidateId),
}

/// Names one try at checking something. A submission that is checked again gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CandidateId(pub u64);

/// One submitted attempt of a task.
#[derive(Clone, Debug, PartialEq)]
pub struct SubmissionId {
    pub task: TaskId,
    pub fence: Fence,
}

/// What a candidate is.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Submission(SubmissionId),
    /// A replay of the stack on the owner's branch. `triage` is the task that is to repair the base, while that is red.
    Replay {
        triage: Option<TaskId>,
    },
}

/// What the queue needs to know of the board.
#[derive(Debug)]
pub struct BoardView {
    /// The head of the stack in the ledger, and the commit of the owner's that it is built on.
    pub head: Option<Commit>,
    pub base_commit: Option<Commit>,
    pub revision: u64,
    /// Whether the stack needs a replay even if the owner's branch has not moved.
    pub needs_replay: bool,
    /// The number of the offer that waits to be shipped.
    pub approved_offer: Option<u64>,
    /// The submissions that wait for a judge, in the order in which they are to be checked.
    pub to_judge: Vec<SubmissionId>,
    /// The submissions that have been referred, and so wait for a person or another agent.
    pub to_review: Vec<SubmissionId>,
    /// While the base is red, which means that it fails its check, this is the task that is to repair it.
    pub triage: Option<TaskId>,
    /// Whether a triage task has been submitted with nothing to merge, which suggests that the base passes again.
    pub is_triage_in_review: bool,
    /// Whether the judge means to exit once the queue is empty.
    pub is_exiting: bool,
}

impl BoardView {
    /// The part of a repository's board that is about one of its stacks.
    pub fn of_stack(board: &Board, stack: &StackSummary, is_exiting: bool) -> Self {
        let submissions = |tasks: &[TaskSummary]| {
            let own = tasks.iter().filter(|task| match task.base() {
                Some(base) => *base == stack.id.base,
                None => stack.is_primary,
            });
            own.filter_map(|task| Some(SubmissionId { task: task.id.clone(), fence: task.fence? })).collect()
        };
        let approved = stack.approved_offer();
        Self {
            head: stack.head.clone(),
            base_commit: stack.base_commit.clone(),
            revision: stack.revision,
            needs_replay: stack.is_stale || stack.problem.is_some() || approved.is_some_and(|offer| !offer.is_checked),
            approved_offer: approved.map(|offer| offer.number),
            to_judge: submissions(&board.to_judge),
            to_review: submissions(&board.to_review),
            triage: stack.triage.clone(),
            is_triage_in_review: board.to_review.iter().any(|task| Some(&task.id) == stack.triage.as_ref()),
            is_exiting,
        }
    }
}

/// What the queue needs to know of the owner's branch.
#[derive(Debug)]
pub struct BranchView {
    pub tip: Commit,
    /// How many candidates may be checked at once, by the settings at the tip.
    pub parallel_checks: usize,
}

#[derive(Debug)]
pub struct LoadedSubmission {
    pub id: SubmissionId,
    pub waits_for: WaitsFor,
}

impl LoadedSubmission {
    /// The task's submission, if it has one.
    pub fn of(task: &Task) -> Option<Self> {
        let submission = task.submission.as_ref()?;
        let id = SubmissionId { task: task.id.clone(), fence: task.fence? };
        let waits_for = match submission.needs_review {
            None => WaitsFor::Judge,
            Some(_) if submission.for_chief => WaitsFor::Chief,
            Some(_) => WaitsFor::Review,
        };
        Some(Self { id, waits_for })
    }
}

/// Whose verdict a submission is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitsFor {
    Judge,
    /// It has been referred, and a person or another agent may pass it.
    Review,
    /// It has been referred, and only the Chief may pass it.
    Chief,
}

/// What came of reporting a finding.
#[derive(Debug)]
pub enum ReportOutcome {
    /// It holds the new head.
    Merged(Commit),
    /// The submission was rejected, returned, referred or escalated.
    NotMerged,
    /// The stack stays as it is, because its base fails the check (`is_red`) or the Chief has been asked about it.
    Held { is_red: bool },
    /// The task or the stack has changed, so the queue has to start over from a new board.
    Outdated,
}
