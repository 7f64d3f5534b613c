//! Where there is no `default` check, a submission with no check of its own, such as a revert, must not break the checks
//! that other work has passed.

use std::collections::BTreeSet;

use anyhow::Result;
use async_trait::async_trait;
use crewbus_protocol::{delegation::Show, verification::Concern};
use crewbus_queue::Finding;

use super::{Checked, Gate, Submitted};
use crate::{
    judge::jobs::{Job, command_label},
    stack::Stack,
};

/// The commands of this many of the latest tasks are run for a revert, whether those have shipped or not.
const MAX_EARLIER_TASKS: usize = 50;

pub struct OtherChecksStillPass;

#[async_trait(?Send)]
impl Gate for OtherChecksStillPass {
    async fn after_check(&self, submitted: &Submitted<'_>, checked: &Checked<'_>) -> Result<Option<Finding>> {
        // A task that was given the check `none` is left to the Chief's verdict.
        let has_chosen_check = checked.check.is_some() || submitted.task.check.is_some();
        if has_chosen_check || submitted.is_settled_by_chief(Concern::FailsOtherCheck) {
            return Ok(None);
        }
        let checker = checked.checker;
        for check in other_checks(submitted).await? {
            let job = Job::Check(&check);
            if checker.uses_task_id(&check).await? {
                continue;
            }
            let outcome = checker.run(checked.commit, job).await?;
            if outcome.has_passed {
                checked.add_fact(format!("`{}` still passes", command_label(&check)));
                continue;
            }

            checker.position.wait_until_at_front().await;
            checker.position.run_alone().await;
            // If `setup` is what fails on the base, nothing shows that the check fails there too.
            let base_failure = checker.lasting_failure(checker.base(), job).await?;
            if base_failure.is_some_and(|failure| failure.check_label.is_some()) {
                continue;
            }
            let has_passed_retry = checker.run(checked.commit, job).await?.has_passed;
            let was_setup = outcome.check_label.is_none();
            let is_excused = has_passed_retry
                && (was_setup || checker.is_flaky_on_base(&check, std::slice::from_ref(&outcome)).await?);
            if !is_excused {
                let label = command_label(&check);
                let reason = match outcome.check_label {
                    Some(_) => {
                        format!("it breaks `{label}`, which is not known to fail without it\n{}", outcome.evidence)
                    }
                    None => format!("`{label}` could not be run on it\n{}", outcome.evidence),
                };
                return Ok(Some(Finding::Referred {
                    reason,
                    for_chief: true,
                    concern: Some(Concern::FailsOtherCheck),
                }));
            }
        }
        Ok(None)
    }
}

/// The checks in the settings. For a commit that no agent has made, such as a revert, also those of the latest tasks.
async fn other_checks(submitted: &Submitted<'_>) -> Result<BTreeSet<String>> {
    let mut checks: BTreeSet<String> = submitted.config.checks.values().map(|script| script.0.clone()).collect();
    let Some(maintenance) = &submitted.task.maintenance else { return Ok(checks) };

    let context = submitted.context;
    let shipped = Stack::read_shipped(&context.client, submitted.stack).await?.tasks;
    let unshipped = Stack::read(&context.client, submitted.stack).await?.tasks;
    for entry in shipped.iter().chain(&unshipped).rev().take(MAX_EARLIER_TASKS) {
        // The check that was written for the reverted task is meant to fail now.
        if maintenance.reverts.as_ref() != Some(&entry.id) {
            checks.extend(context.call(&Show { id: entry.id.clone() }).await?.task.check_command);
        }
    }
    Ok(checks)
}
