//! The author does not get to change the question. The base's tests must still run, and still pass, on the new code.
//!
//! A submission that fails this is sent back once, to restore the tests or to explain. The second time it goes to the
//! Chief.

mod lost;
mod old_tests;
mod wording;

use anyhow::Result;
use async_trait::async_trait;
use crewbus_protocol::verification::Concern;
use crewbus_queue::Finding;

use self::wording::Objection;
use super::{Checked, Gate, Submitted};

pub struct OldTestsStillHold;

#[async_trait(?Send)]
impl Gate for OldTestsStillHold {
    async fn after_check(&self, submitted: &Submitted<'_>, checked: &Checked<'_>) -> Result<Option<Finding>> {
        if may_change_tests(submitted, checked).await? {
            return Ok(None);
        }
        let old_run = old_tests::run(checked).await?;
        let failure = old_run.as_ref().filter(|run| !run.has_passed);
        let lost = lost::find(submitted, checked, old_run.as_ref()).await?;
        if failure.is_none() && lost.is_empty() {
            if old_run.is_some() {
                checked.notes.borrow_mut().old_tests_pass = Some(true);
                checked.add_fact("the base's version of the changed tests passes too");
            }
            return Ok(None);
        }

        let objection = Objection::new(checked, failure, &lost).await?;
        let secrets = &checked.checker.runner.settings.sink.secrets;
        let concern = Some(Concern::ChangedTests);
        // Work that the bus has submitted for the Chief has no author to send it back to.
        let has_author = submitted.task.holder.as_ref().is_some_and(|holder| !holder.is_service());
        Ok(Some(if has_author && !submitted.task.sent_back_for.contains(&Concern::ChangedTests) {
            Finding::Returned { reason: secrets.redact(&objection.for_author()), files: Vec::new(), concern }
        } else {
            Finding::Referred { reason: secrets.redact(&objection.for_chief()), for_chief: true, concern }
        }))
    }
}

async fn may_change_tests(submitted: &Submitted<'_>, checked: &Checked<'_>) -> Result<bool> {
    if submitted.task.changes_tests || submitted.is_by_chief() || submitted.is_settled_by_chief(Concern::ChangedTests) {
        return Ok(true);
    }
    if !submitted.is_allowed_by_chief() {
        return Ok(false);
    }
    // With no check, the Chief's verdict is all the verification that there is.
    if checked.check.is_none() {
        return Ok(true);
    }
    // The Chief has been shown each protected file that it changes, and a check's script may also count as a test.
    let altered_paths = &checked.tests.change.altered_paths;
    let change = submitted.change_to_protect(checked.checker.base(), checked.commit);
    Ok(!altered_paths.is_empty() && change.find_protected(altered_paths).await?.len() == altered_paths.len())
}
