//! The owner's `pre-commit` hook must accept the task's commit, as it would have to if the owner had made that.

use anyhow::{Result, bail};
use async_trait::async_trait;
use crewbus_queue::Finding;

use super::{Checked, Gate, Submitted};
use crate::judge::jobs::Job;

pub struct HookAccepts;

#[async_trait(?Send)]
impl Gate for HookAccepts {
    async fn after_check(&self, submitted: &Submitted<'_>, checked: &Checked<'_>) -> Result<Option<Finding>> {
        let Some(hook) = &submitted.hook else { return Ok(None) };
        // The Chief has met the hook, or chosen to skip it, when committing. Git runs no hook for a revert either.
        if submitted.is_by_chief() || submitted.is_chiefs_revert() {
            return Ok(None);
        }
        let checker = checked.checker;
        let job = Job::Hook { hook, parent: checker.base() };
        let outcome = checker.run(checked.commit, job).await?;
        if outcome.has_passed {
            checked.add_fact("the pre-commit hook passed");
            return Ok(None);
        }

        // No author can satisfy a hook that cannot run here, such as one that needs a file outside the sandbox.
        checker.position.wait_until_at_front().await;
        let on_base = checker.run(checker.base(), job).await?;
        if on_base.has_passed {
            return Ok(Some(Finding::rejected(outcome.evidence)));
        }
        if !submitted.is_allowed_by_chief() {
            bail!("even for a harmless commit, {}", on_base.evidence);
        }
        checked.add_fact("the pre-commit hook was left out, because it refuses even a harmless commit");
        Ok(None)
    }
}
