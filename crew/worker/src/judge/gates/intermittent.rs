//! A failure is excused as flaky only if the base shows it too. Otherwise it is the submission's, and a pass on a retry
//! does not merge it.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_protocol::verification::Concern;
use crewbus_queue::Finding;

use super::{Checked, Gate, Submitted};
use crate::judge::jobs::{Job, JobOutcome};

/// Work that has failed before has to get through this many runs. If it fails every other run, it then gets in one time
/// in 256.
const RUNS_AFTER_EARLIER_FAILURE: usize = 8;

pub struct FailuresAreTheBases;

#[async_trait(?Send)]
impl Gate for FailuresAreTheBases {
    async fn after_check(&self, submitted: &Submitted<'_>, checked: &Checked<'_>) -> Result<Option<Finding>> {
        let Some(check) = &checked.check else { return Ok(None) };
        let mut failures = check.failures.clone();
        if let Some(objection) = objection_to(&failures, check.command, checked).await? {
            return Ok(Some(objection));
        }
        checked.notes.borrow_mut().is_flaky = failures.iter().any(is_failure_of_check);

        let has_failed_before = submitted.task.sent_back_for.contains(&Concern::IntermittentFailure)
            || submitted.context.history.has_failed(&check.change_id);
        if !has_failed_before {
            return Ok(None);
        }
        for _ in failures.len() + 1..RUNS_AFTER_EARLIER_FAILURE {
            let run = checked.checker.run(checked.commit, Job::Check(check.command)).await?;
            if !run.has_passed {
                failures.push(run);
                if let Some(objection) = objection_to(&failures, check.command, checked).await? {
                    return Ok(Some(objection));
                }
            }
        }
        checked.add_fact(format!("it was run {RUNS_AFTER_EARLIER_FAILURE} times, because it had failed before"));
        Ok(None)
    }
}

/// A `setup` that fails and then passes has only met a network or a registry that was down.
fn is_failure_of_check(failure: &JobOutcome) -> bool {
    failure.check_label.is_some()
}

async fn objection_to(failures: &[JobOutcome], check: &str, checked: &Checked<'_>) -> Result<Option<Finding>> {
    let failures: Vec<_> = failures.iter().filter(|failure| is_failure_of_check(failure)).cloned().collect();
    let Some(last_failure) = failures.last() else { return Ok(None) };
    checked.checker.position.wait_until_at_front().await;
    if checked.checker.is_flaky_on_base(check, &failures).await? {
        return Ok(None);
    }
    let evidence = format!(
        "with this change the check fails now and then, and without it that failure was not seen\nIn one run, {}",
        last_failure.evidence
    );
    Ok(Some(Finding::Rejected { evidence, concern: Some(Concern::IntermittentFailure) }))
}
