//! The rules that a submission must pass, besides its check. Each rule is one [`Gate`].
//!
//! To add a rule:
//!
//! 1. Implement [`Gate`] in a new file of this folder. `protected_paths.rs` is a short one to copy.
//!    - Return `Finding::rejected` to send the work back to its author, which uses an attempt.
//!    - Return `Finding::referred_to_chief` to ask the Chief. The gate then runs again, so it must let the submission
//!      through once `is_allowed_by_chief` is true.
//! 2. Declare its module here, and add a line to [`GATES`].
//! 3. Test it in `tests/it/queue.rs`, and describe it under "The gates" in `docs/verification.md`.

mod changed_tests;
mod finished;
mod has_check;
mod intermittent;
mod leases;
mod not_empty;
mod other_checks;
mod pre_commit;
mod protected_paths;
mod screening;
mod stages;
mod submodules;

use anyhow::Result;
use async_trait::async_trait;
use crewbus_queue::Finding;

pub use self::stages::{Checked, Merged, PassedCheck, Submitted};

/// The gates, in the order in which they are asked. The first objection decides, and the rest are not asked.
const GATES: &[&dyn Gate] = &[
    &finished::AuthorHasFinished,
    &has_check::HasCheck,
    &screening::ResultIsClean,
    &not_empty::NotEmpty,
    &submodules::SubmodulesAreAvailable,
    &protected_paths::ProtectedPathsAreUnchanged,
    &leases::LeasesAreRespected,
    &intermittent::FailuresAreTheBases,
    &pre_commit::HookAccepts,
    &changed_tests::OldTestsStillHold,
    &other_checks::OtherChecksStillPass,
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

    /// This is asked only if the submission has passed its check, or has none. It may run jobs of its own.
    async fn after_check(&self, _submitted: &Submitted<'_>, _checked: &Checked<'_>) -> Result<Option<Finding>> {
        Ok(None)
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

/// Returns the first objection to a submission that has passed its check.
pub async fn after_check(submitted: &Submitted<'_>, checked: &Checked<'_>) -> Result<Option<Finding>> {
    for gate in GATES {
        if let Some(objection) = gate.after_check(submitted, checked).await? {
            return Ok(Some(objection));
        }
    }
    Ok(None)
}
