//! The rules that a submission must pass before its check is run. Each rule is one [`Gate`].
//!
//! To add a rule:
//!
//! 1. Implement [`Gate`] in a new file of this folder. `protected_paths.rs` is a short one to copy.
//!    - Return `Finding::rejected` to send the work back to its author, which uses an attempt.
//!    - Return `Finding::referred_to_chief` to ask the Chief. The gate then runs again, so it must let the submission
//!      through once `is_allowed_by_chief` is true.
//! 2. Declare its module here, and add a line to [`GATES`].
//! 3. Test it in `tests/it/queue.rs`, and describe it under "The merge queue" in `docs/repository.md`.

mod has_check;
mod leases;
mod not_empty;
mod protected_paths;
mod screening;
mod submodules;

use std::collections::BTreeSet;

use anyhow::Result;
use async_trait::async_trait;
use crewbus_protocol::{
    Name, TaskId,
    task::{Commit, Submission, Task},
};
use crewbus_queue::Finding;
use crewbus_repo::{config::Config, git::FileChange, screening::Screening, slot::Slot};

use super::context::JudgeContext;

/// The gates, in the order in which they are asked. The first objection decides, and the rest are not asked.
const GATES: &[&dyn Gate] = &[
    &has_check::HasCheck,
    &screening::ResultIsClean,
    &not_empty::NotEmpty,
    &submodules::SubmodulesAreAvailable,
    &protected_paths::ProtectedPathsAreUnchanged,
    &leases::LeasesAreRespected,
];

/// One rule on submissions. A gate implements the method for the stage at which it has enough to look at.
///
/// A method returns `None` to let the submission through, or the finding that stops it. An error means that the gate
/// could not tell. It is never held against the submission, which is tried again.
#[async_trait(?Send)]
trait Gate {
    async fn before_merge(&self, _submitted: &Submitted<'_>) -> Result<Option<Finding>> {
        Ok(None)
    }

    /// This is asked only if the submission merges without a conflict.
    async fn after_merge(&self, _submitted: &Submitted<'_>, _merged: &Merged<'_>) -> Result<Option<Finding>> {
        Ok(None)
    }
}

/// A submission, as the gates see it.
pub struct Submitted<'a> {
    pub context: &'a JudgeContext,
    /// The settings on the owner's branch. A submission's own changes to them do not count.
    pub config: &'a Config,
    pub task: &'a Task,
    pub submission: &'a Submission,
    pub screening: Screening<'a>,
}

/// A submission's commit on top of the stack, as the gates see it.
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

impl Submitted<'_> {
    /// Whether a person or another agent has passed the submission already.
    fn is_approved(&self) -> bool {
        self.submission.approved_by.is_some()
    }

    /// Whether the Chief wrote the submission or has passed it.
    fn is_allowed_by_chief(&self) -> bool {
        let is_author = self.task.holder.as_ref().is_some_and(Name::is_chief);
        let is_approver = self.submission.approved_by.as_ref().is_some_and(Name::is_chief);
        // A submission that was referred to the Chief can be approved only on the Chief's authority.
        is_author || is_approver || (self.submission.for_chief && self.is_approved())
    }
}

/// Returns the first objection to a submission that has not been merged yet.
pub async fn before_merge(submitted: &Submitted<'_>) -> Result<Option<Finding>> {
    for gate in GATES {
        if let Some(objection) = gate.before_merge(submitted).await? {
            return Ok(Some(objection));
        }
    }
    Ok(None)
}

/// Returns the first objection to a submission's merge.
pub async fn after_merge(submitted: &Submitted<'_>, merged: &Merged<'_>) -> Result<Option<Finding>> {
    for gate in GATES {
        if let Some(objection) = gate.after_merge(submitted, merged).await? {
            return Ok(Some(objection));
        }
    }
    Ok(None)
}
