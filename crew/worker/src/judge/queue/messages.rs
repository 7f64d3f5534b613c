//! The events that the merge queue takes in, and the actions that it gives out.

use std::{collections::BTreeSet, time::Duration};

use crewbus_protocol::{Fence, TaskId, task::Commit};

use crate::judge::finding::Finding;

/// Something that has happened. Four of the events answer an [`Action`].
#[derive(Debug)]
pub enum Event {
    /// A new board has come, and this judge runs the queue.
    Board(BoardView),
    /// Another judge runs the queue.
    Standby,
    Candidate(CandidateId, CandidateEvent),
    /// An action has failed. The driver has dropped the actions after it, and all its candidates.
    ActionFailed,

    /// Answers [`Action::ReadBranch`].
    BranchRead(BranchView),
    /// Answers [`Action::FindBase`].
    BaseFound(Base),
    /// Answers [`Action::LoadSubmission`]. `submission` is `None` if the task no longer has one.
    SubmissionLoaded {
        base: Base,
        submission: Option<LoadedSubmission>,
    },
    /// Answers [`Action::Report`].
    Reported(ReportOutcome),
}

/// Progress in the check of one candidate.
#[derive(Debug)]
pub enum CandidateEvent {
    /// Its merge has been made, so another candidate can be stacked on it.
    MergeBuilt(Commit),
    /// It has failed twice, and wants no other check to run beside it.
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
    /// Read the owner's branch, and answer with [`Event::BranchRead`].
    ReadBranch,
    /// Find the commit to stack the next candidate on, and answer with [`Event::BaseFound`]. It is `last_merge` if
    /// there is one. Otherwise it is `integration_head`, or `branch_tip` if the owner's branch already contains that.
    FindBase {
        /// The merge commit of the last candidate in the queue that has one.
        last_merge: Option<Commit>,
        /// The crew's latest commit, according to the ledger.
        integration_head: Option<Commit>,
        /// The latest commit of the owner's branch.
        branch_tip: Commit,
    },
    /// Read the task from the bus, and answer with [`Event::SubmissionLoaded`], which carries `base` back.
    LoadSubmission {
        task: TaskId,
        base: Base,
    },
    /// Report the finding to the bus, and answer with [`Event::Reported`] or [`CandidateEvent::Errored`].
    Report {
        id: CandidateId,
        finding: Finding,
        head: Option<Commit>,
    },

    /// Start to merge and check a candidate. If it is a submission, it is the one that was loaded last.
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
    /// The queue has moved, so the judge is healthy.
    RecordProgress,
    Pause(Duration),
    /// Fetch the next board at once, without waiting for it to change.
    RefreshBoard,

    /// Move the integration branch to this head.
    MirrorHead(Commit),
    /// Delete the refs of a candidate that has been merged as `head`.
    DeleteRefs {
        id: CandidateId,
        head: Commit,
    },
    /// Ship what the Chief has approved, or notice that the owner has merged it by hand.
    Ship,
    /// Delete old slots, refs and logs.
    CleanUp {
        head: Option<Commit>,
    },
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

/// What a candidate merges.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Submission(SubmissionId),
    /// The owner's branch. `triage` is the task that is to repair the base, while the base is red.
    OwnersBranch {
        triage: Option<TaskId>,
    },
}

/// What the queue needs to know of the board.
#[derive(Debug)]
pub struct BoardView {
    /// The integration head in the ledger.
    pub head: Option<Commit>,
    /// The submissions that wait for a judge, oldest first.
    pub to_judge: Vec<SubmissionId>,
    /// The submissions that have been referred, and so wait for a person or another agent.
    pub to_review: Vec<SubmissionId>,
    /// While the base is red, which means that it fails its check, this is the task that is to repair it.
    pub triage: Option<TaskId>,
    /// Whether a triage task has been submitted with nothing to merge, which suggests that the base passes again.
    pub is_triage_in_review: bool,
    /// Whether there is an approval to ship, or unshipped work that the owner may have merged by hand.
    pub may_need_shipping: bool,
}

/// What the queue needs to know of the owner's branch.
#[derive(Debug)]
pub struct BranchView {
    pub tip: Commit,
    /// How many candidates may be checked at once, by the settings at the tip.
    pub parallel_checks: usize,
}

/// A commit that a candidate is merged into.
#[derive(Debug)]
pub struct Base {
    pub commit: Commit,
    /// Whether it includes the tip of the owner's branch.
    pub has_tip: bool,
}

#[derive(Debug)]
pub struct LoadedSubmission {
    pub id: SubmissionId,
    pub waits_for: WaitsFor,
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
    BaseIsBroken,
    /// The task or the head changed during the check, so the finding does not count.
    Outdated,
}
