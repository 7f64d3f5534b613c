//! Finds the cause of a failed job by running it again: the submission, the base, or a flaky check.

use anyhow::{Result, ensure};
use crewbus_protocol::{
    delegation::ReportFlakyCheck,
    task::{Commit, MaintenanceCause},
};
use crewbus_repo::protected_paths::scripts_run_by;

use super::{
    CandidateSource, MergeCandidate,
    jobs::{Job, JobFailure, JobOutcome, command_label},
};
use crate::judge::{
    finding::{BrokenBase, Finding},
    queue::CandidateEvent,
};

/// How many times in a row a commit must fail to be at fault.
const FAILURES_TO_BLAME: usize = 3;
/// The same for a check that is known to be flaky. If it fails one run in five, it then wrongly rejects one submission
/// in 3,000.
const FAILURES_TO_BLAME_IF_FLAKY: usize = 5;
/// After this many failures, the candidate is checked with no other beside it, and the base is tested.
const FAILURES_TO_RUN_ALONE: usize = 2;
const TASK_ID_VARIABLE: &str = "CREWBUS_TASK_ID";

/// The outcome of a job after its retries.
pub enum RetriedJob {
    Passed {
        evidence: String,
    },
    /// The finding says what is at fault.
    Failed(Finding),
}

impl MergeCandidate<'_> {
    /// Runs a job on the merge until it passes, or until it is clear what makes it fail.
    pub(super) async fn run_with_retries(&self, merge: &Commit, job: Job<'_>) -> Result<RetriedJob> {
        let mut last_failure = match self.run_job(merge, job).await? {
            JobOutcome::Passed { evidence } => return Ok(RetriedJob::Passed { evidence }),
            JobOutcome::Failed(failure) => failure,
        };
        // Until then, the fault may lie with a candidate that this one is stacked on.
        self.wait_until_at_front().await;

        let mut failures = 1;
        while failures < self.failures_to_blame(job) {
            match self.run_job(merge, job).await? {
                JobOutcome::Passed { evidence } => {
                    return self.pass_on_retry(merge, evidence, last_failure, failures).await;
                }
                JobOutcome::Failed(failure) => last_failure = failure,
            }
            failures += 1;

            if failures == FAILURES_TO_RUN_ALONE {
                // Checks that run side by side can make each other fail, as when they share a port or a database.
                self.send(CandidateEvent::MustRunAlone);
                // This lets the queue stop the other checks before the next run starts.
                tokio::task::yield_now().await;
                if let Some(finding) = self.blame_base(job, &last_failure).await? {
                    return Ok(RetriedJob::Failed(finding));
                }
            }
        }
        Ok(RetriedJob::Failed(self.blame_candidate(last_failure)?))
    }

    fn failures_to_blame(&self, job: Job) -> usize {
        match job {
            Job::Check(check) if self.context.flaky_checks.borrow().contains(&command_label(check)) => {
                FAILURES_TO_BLAME_IF_FLAKY
            }
            _ => FAILURES_TO_BLAME,
        }
    }

    async fn pass_on_retry(
        &self,
        merge: &Commit,
        mut evidence: String,
        last_failure: JobFailure,
        failures: usize,
    ) -> Result<RetriedJob> {
        if failures >= FAILURES_TO_RUN_ALONE {
            self.send(CandidateEvent::MayRunWithOthers);
        }
        if last_failure.check_label.is_some() {
            evidence = format!("flaky: on run {}, {evidence}", failures + 1);
        }
        self.report_flaky_check(merge, last_failure).await?;
        Ok(RetriedJob::Passed { evidence })
    }

    /// Reports a failure that a later run on the same commit has not repeated, if it was a check that failed.
    async fn report_flaky_check(&self, commit: &Commit, failure: JobFailure) -> Result<()> {
        let Some(check) = failure.check_label else { return Ok(()) };
        self.context.log(format!("`{check}` is flaky: it failed and then passed on {}", commit.short()));
        self.context.flaky_checks.borrow_mut().insert(check.clone());

        let repository = self.context.worker.repository.clone();
        self.context
            .call(&ReportFlakyCheck { repository, check, commit: commit.clone(), output: failure.evidence })
            .await?;
        Ok(())
    }

    fn blame_candidate(&self, failure: JobFailure) -> Result<Finding> {
        match self.source {
            CandidateSource::Submission(_) => Ok(Finding::rejected(failure.evidence)),
            CandidateSource::OwnersBranch { .. } => {
                ensure_sandbox_is_not_the_cause(&failure)?;
                let evidence = format!("With the base branch merged in, {}", failure.evidence);
                Ok(Finding::owners_branch_is_broken(MaintenanceCause::RedBase, evidence))
            }
        }
    }

    /// Tests the base without the submission. Returns a finding if the base fails too.
    async fn blame_base(&self, job: Job<'_>, submission_failure: &JobFailure) -> Result<Option<Finding>> {
        let Some(task) = self.task() else { return Ok(None) };
        let is_fixing_red_base =
            task.maintenance.as_ref().is_some_and(|maintenance| maintenance.cause == MaintenanceCause::RedBase);
        if is_fixing_red_base {
            return Ok(None);
        }

        let base_job = self.job_for_base(job).await?;
        let Some(base_failure) = self.run_on_base(base_job).await? else { return Ok(None) };
        ensure_sandbox_is_not_the_cause(&base_failure)?;

        let is_tasks_check = matches!(job, Job::Check(_)) && base_job == job;
        Ok(Some(Finding::BrokenBase(BrokenBase {
            cause: MaintenanceCause::RedBase,
            evidence: format!("With no new work merged in, {}", base_failure.evidence),
            check_of: is_tasks_check.then(|| task.id.clone()),
            submission_failure: Some(submission_failure.evidence.clone()),
        })))
    }

    /// Runs a job on the base, with retries. Returns the last failure if it fails every time.
    async fn run_on_base(&self, job: Job<'_>) -> Result<Option<JobFailure>> {
        let mut last_failure = None;
        for _ in 0..self.failures_to_blame(job) {
            match self.run_job(self.base(), job).await? {
                JobOutcome::Failed(failure) => last_failure = Some(failure),
                JobOutcome::Passed { .. } => {
                    if let Some(failure) = last_failure {
                        self.report_flaky_check(self.base(), failure).await?;
                    }
                    return Ok(None);
                }
            }
        }
        Ok(last_failure)
    }

    /// Chooses what the base has to pass, after `job` has failed on the merge.
    ///
    /// A check that was written for one task is meant to fail until that task is done. So the base is held to it only
    /// if merged work has passed it. Otherwise the base is held to the default check.
    async fn job_for_base<'a>(&'a self, job: Job<'a>) -> Result<Job<'a>> {
        let Job::Check(check) = job else { return Ok(job) };
        let is_configured = self.config.checks.values().any(|script| script.0 == check);
        let is_proven = self.context.proven_checks.borrow().contains(check);
        if (is_configured || is_proven) && !self.uses_task_id(check).await? {
            return Ok(job);
        }
        match self.default_check_for_base().await? {
            Some(default_check) => Ok(Job::Check(default_check)),
            None => Ok(Job::SetupOnly),
        }
    }

    /// The default check, if there is one and it makes sense without a task.
    pub(super) async fn default_check_for_base(&self) -> Result<Option<&str>> {
        match self.config.check_command("default") {
            Some(check) if !self.uses_task_id(check).await? => Ok(Some(check)),
            _ => Ok(None),
        }
    }

    /// Whether a check, or a script that it runs, reads the task's id. Such a check looks for one task's result, and so
    /// says nothing about a base.
    async fn uses_task_id(&self, check: &str) -> Result<bool> {
        if check.contains(TASK_ID_VARIABLE) {
            return Ok(true);
        }
        let scripts = scripts_run_by(check);
        if scripts.is_empty() {
            return Ok(false);
        }
        let tip = self.owners_tip.as_str();
        let mut grep = vec!["--literal-pathspecs", "grep", "--quiet", "--fixed-strings", TASK_ID_VARIABLE, tip, "--"];
        grep.extend(scripts);
        self.context.project().git.succeeds(&grep).await
    }
}

/// A base that fails because a sandbox setting is missing is an error for the Chief to fix. It gets no triage task,
/// because an agent could only weaken the check.
fn ensure_sandbox_is_not_the_cause(failure: &JobFailure) -> Result<()> {
    let advice = crewbus_exec::remedies_in(&failure.evidence);
    ensure!(advice.is_empty(), "{}\nWith no new work merged in, {}", advice.join("\n"), failure.evidence);
    Ok(())
}
