//! Finds the cause of a failed job by running it again: the submission, the base, or a flaky check.

use anyhow::Result;
use crewbus_protocol::{
    delegation::Show,
    task::{Commit, ShippingState, TaskState},
};
use crewbus_queue::{BrokenBase, Finding};

use super::MergeCandidate;
use crate::judge::{
    checker::ensure_sandbox_is_not_the_cause,
    jobs::{Job, JobOutcome},
};

/// After this many failures, the candidate is checked with no other beside it, and the base is tested.
const FAILURES_TO_RUN_ALONE: usize = 2;
/// How many checks [`MergeCandidate::retry_side_by_side`] runs at once.
const SIDE_BY_SIDE_RUNS: usize = 4;

/// The outcome of a job after its retries.
pub enum RetriedJob {
    /// One run has passed. A gate decides what the failures before it mean.
    Passed { run: JobOutcome, failures: Vec<JobOutcome> },
    /// The finding says what is at fault.
    Failed(Finding),
}

impl MergeCandidate<'_> {
    /// Runs a job on the merge until it passes, or until it is clear what makes it fail.
    pub(super) async fn run_with_retries(&self, merge: &Commit, job: Job<'_>) -> Result<RetriedJob> {
        let mut run = self.checker.run(merge, job).await?;
        if run.has_passed {
            return Ok(RetriedJob::Passed { run, failures: Vec::new() });
        }
        // Until then, the fault may lie with a candidate that this one is stacked on.
        self.position().wait_until_at_front().await;
        if let Some(retried) = self.retry_side_by_side(merge, job, &run).await? {
            return Ok(retried);
        }

        let mut failures = Vec::new();
        while !run.has_passed {
            failures.push(run.clone());
            if failures.len() == FAILURES_TO_RUN_ALONE {
                // Checks that run side by side can make each other fail, as when they share a port or a database.
                self.position().run_alone().await;
                if let Some(finding) = self.blame_base(job, &run).await? {
                    return Ok(RetriedJob::Failed(finding));
                }
            }
            if failures.len() >= self.checker.failures_to_blame(job) {
                return Ok(RetriedJob::Failed(Finding::rejected(run.evidence)));
            }
            run = self.checker.run(merge, job).await?;
        }
        self.position().run_with_others();
        Ok(RetriedJob::Passed { run, failures })
    }

    /// Runs a check twice on the commit and twice on the base, all at once, which takes the time of one run.
    ///
    /// If both runs on the base pass, then checks do not get in each other's way, and the submission is at fault. It
    /// returns `None` if the runs have to be made one at a time.
    async fn retry_side_by_side(
        &self,
        merge: &Commit,
        job: Job<'_>,
        failure: &JobOutcome,
    ) -> Result<Option<RetriedJob>> {
        let Job::Check(check) = job else { return Ok(None) };
        // A `setup` that has failed would fail in each slot, and slowly.
        let is_worth_trying = failure.check_label.is_some()
            && !self.context.history.is_flaky(check)
            && self.config.parallel_checks() >= SIDE_BY_SIDE_RUNS
            && !self.is_repair();
        if !is_worth_trying || !self.applies_to_base(check).await? {
            return Ok(None);
        }
        self.position().run_alone().await;
        let (first, second, first_on_base, second_on_base) = tokio::try_join!(
            self.checker.run(merge, job),
            self.checker.run_aside(merge, job),
            self.checker.run_aside(self.base(), job),
            self.checker.run_aside(self.base(), job),
        )?;

        let runs = [failure.clone(), first, second];
        if let Some(run) = runs.iter().find(|run| run.has_passed).cloned() {
            self.position().run_with_others();
            let failures = runs.into_iter().filter(|run| !run.has_passed).collect();
            return Ok(Some(RetriedJob::Passed { run, failures }));
        }
        let does_base_pass = first_on_base.has_passed && second_on_base.has_passed;
        Ok(does_base_pass.then(|| RetriedJob::Failed(Finding::rejected(&runs[1].evidence))))
    }

    fn is_repair(&self) -> bool {
        self.task().is_some_and(|task| task.is_base_repair())
    }

    /// Tests the base without the submission. Returns a finding if the base fails too.
    async fn blame_base(&self, job: Job<'_>, submission_failure: &JobOutcome) -> Result<Option<Finding>> {
        let Some(task) = self.task().filter(|_| !self.is_repair()) else { return Ok(None) };
        let mut base_job = job;
        let mut check_of = None;
        if let Job::Check(check) = job {
            if self.applies_to_base(check).await? {
                check_of = Some(task.id.clone());
            } else {
                base_job = self.default_check_for_base().await?.map_or(Job::SetupOnly, Job::Check);
            }
        }
        let Some(base_failure) = self.checker.lasting_failure(self.base(), base_job).await? else { return Ok(None) };
        ensure_sandbox_is_not_the_cause(&base_failure.evidence)?;

        Ok(Some(Finding::BrokenBase(BrokenBase {
            evidence: format!("With no new work merged in, {}", base_failure.evidence),
            check_of,
            submission_failure: Some(submission_failure.evidence.clone()),
        })))
    }

    /// A check that was written for one task is meant to fail until that task is done. So the base is held to it only
    /// if merged work has passed it.
    async fn applies_to_base(&self, check: &str) -> Result<bool> {
        let is_configured = self.config.checks.values().any(|script| script.0 == check);
        Ok((is_configured || self.has_merged_work_passed(check).await?) && !self.checker.uses_task_id(check).await?)
    }

    /// A task that has been reverted or sent back since is no longer a part of the base.
    async fn has_merged_work_passed(&self, check: &str) -> Result<bool> {
        let Some(id) = self.context.history.task_that_passed(check) else { return Ok(false) };
        let task = self.context.call(&Show { id }).await?.task;
        Ok(task.state == TaskState::Done
            && task.reverted_by.is_none()
            && task.shipping != Some(ShippingState::TakenOut))
    }

    /// The default check, if there is one and it makes sense without a task.
    pub(super) async fn default_check_for_base(&self) -> Result<Option<&str>> {
        match self.config.check_command("default") {
            Some(check) if !self.checker.uses_task_id(check).await? => Ok(Some(check)),
            _ => Ok(None),
        }
    }
}
