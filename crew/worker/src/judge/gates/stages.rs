//! What the gates are shown of a submission at each stage.

use std::{cell::RefCell, collections::BTreeSet};

use anyhow::{Result, ensure};
use crewbus_protocol::{
    Name, StackId, TaskId, limits, pluralize,
    task::{Commit, MaintenanceCause, Submission, Task},
    verification::{Concern, TestEvidence},
};
use crewbus_repo::{
    config::Config, git::FileChange, pre_commit::PreCommitHook, protected_paths::ChangeToProtect, screening::Screening,
    slot::Slot, test_files::TestDiff,
};

use crate::judge::{check_history::ChangeId, checker::Checker, context::JudgeContext, jobs::JobOutcome, new_tests};

/// A submission that has not been merged yet.
pub struct Submitted<'a> {
    pub context: &'a JudgeContext,
    pub stack: &'a StackId,
    /// The settings on the owner's branch. A submission's own changes to them do not count.
    pub config: &'a Config,
    /// The hook in the owner's repository, if that has one.
    pub hook: Option<PreCommitHook>,
    pub task: &'a Task,
    pub submission: &'a Submission,
    pub screening: Screening<'a>,
}

/// A submission's commit on top of the stack.
pub struct Merged<'a> {
    /// The slot, which has the merge checked out.
    pub slot: &'a Slot,
    /// The commit that the submission was merged into.
    pub base: &'a Commit,
    pub commit: &'a Commit,
    /// The paths that the submission's author has added, changed or deleted. A rename gives both paths.
    pub changed_paths: &'a [String],
    /// The same paths, each with its content before and after.
    pub changes: &'a [FileChange],
    /// The tasks ahead of this one in the queue.
    pub tasks_ahead: &'a BTreeSet<TaskId>,
}

/// A submission's commit that has passed its check, or that has none.
pub struct Checked<'a> {
    pub checker: &'a Checker<'a>,
    pub commit: &'a Commit,
    pub check: Option<PassedCheck<'a>>,
    /// What it does to the base's tests.
    pub tests: TestDiff,
    pub notes: RefCell<GateNotes>,
}

pub struct PassedCheck<'a> {
    pub command: &'a str,
    pub run: JobOutcome,
    /// The runs that failed before that one.
    pub failures: Vec<JobOutcome>,
    pub change_id: ChangeId,
}

/// What the gates that have let a submission through add to its evidence.
#[derive(Default)]
pub struct GateNotes {
    pub is_flaky: bool,
    pub old_tests_pass: Option<bool>,
    /// Each is a clause such as "the pre-commit hook passed".
    pub facts: Vec<String>,
}

impl Submitted<'_> {
    /// Whether a person or another agent has passed the submission already.
    pub(super) fn is_approved(&self) -> bool {
        self.submission.approved_by.is_some()
    }

    pub(super) fn is_by_chief(&self) -> bool {
        self.task.holder.as_ref().is_some_and(Name::is_chief)
    }

    /// Whether the Chief wrote the submission or has passed it.
    pub(super) fn is_allowed_by_chief(&self) -> bool {
        let is_approver = self.submission.approved_by.as_ref().is_some_and(Name::is_chief);
        // A submission that was referred to the Chief can be approved only on the Chief's authority.
        self.is_by_chief() || is_approver || (self.submission.for_chief && self.is_approved())
    }

    /// Whether the Chief has passed the submission after being shown this concern.
    pub(super) fn is_settled_by_chief(&self, concern: Concern) -> bool {
        self.submission.held_for.contains(&concern) && self.is_approved() && self.is_allowed_by_chief()
    }

    /// Whether it is the Chief's revert, which only brings back what the branch has had before.
    pub(super) fn is_chiefs_revert(&self) -> bool {
        let cause = self.task.maintenance.as_ref().map(|maintenance| maintenance.cause);
        cause == Some(MaintenanceCause::Revert) && self.is_allowed_by_chief()
    }

    /// Fails if `setup` has kept the base's check from running, since that run then shows nothing about the base. A
    /// repair of the base may go on all the same, and so may what the Chief has passed.
    pub(super) fn require_check_ran_on_base(&self, run: &JobOutcome) -> Result<()> {
        let may_go_on = run.check_label.is_some() || self.task.is_base_repair() || self.is_allowed_by_chief();
        ensure!(may_go_on, "it has to be compared with the base, and there {}", run.evidence);
        Ok(())
    }

    pub(super) fn change_to_protect<'b>(&'b self, from: &'b Commit, to: &'b Commit) -> ChangeToProtect<'b> {
        let check = self.config.check_for_task(self.task).ok();
        ChangeToProtect {
            git: &self.context.project().git,
            config: self.config,
            check,
            hook: self.hook.as_ref(),
            from,
            to,
        }
    }
}

impl Checked<'_> {
    pub(super) fn add_fact(&self, fact: impl Into<String>) {
        self.notes.borrow_mut().facts.push(fact.into());
    }

    /// The evidence for the verdict. Its first line sums it up, and the rest is the end of the check's output.
    pub fn evidence(&self, submitted: &Submitted) -> String {
        let notes = self.notes.borrow();
        let whole = match (&self.check, &submitted.submission.approved_by) {
            (Some(check), _) if notes.is_flaky => {
                format!("flaky: on run {}, {}", check.failures.len() + 1, check.run.evidence)
            }
            (Some(check), _) => check.run.evidence.clone(),
            (None, Some(approver)) => format!("approved by {approver}; it has no check, and merges cleanly"),
            (None, None) => "it has no check, and merges cleanly".to_owned(),
        };
        let (headline, output) = whole.split_once('\n').unwrap_or((&whole, ""));
        let mut clauses = vec![headline.to_owned()];
        clauses.extend(self.ran_count().map(|count| format!("{} ran", pluralize(count, "test"))));
        clauses.extend(notes.facts.iter().cloned());
        format!("{}\n{output}", clauses.join("; ")).trim_end().to_owned()
    }

    fn ran_count(&self) -> Option<usize> {
        let tests = &self.check.as_ref()?.run.tests;
        (!tests.is_empty()).then(|| tests.ran_count())
    }

    pub fn test_evidence(&self) -> TestEvidence {
        let change = &self.tests.change;
        let results = self.check.as_ref().map(|check| &*check.run.tests);
        let secrets = &self.checker.runner.settings.sink.secrets;
        let weakened = change.revisions.iter().filter(|revision| revision.has_fewer_assertions());
        let weakened_names = weakened.map(|revision| new_tests::listed_name(&revision.old, secrets));
        TestEvidence {
            weakened: weakened_names.take(limits::MAX_LISTED_TESTS).collect(),
            ran: self.ran_count(),
            new_count: change.added.len(),
            new: new_tests::list(change, results, secrets),
            changed_files: change.altered_paths.iter().take(limits::MAX_LISTED_TESTS).cloned().collect(),
            old_tests_pass: self.notes.borrow().old_tests_pass,
        }
    }
}
