//! Finds the cause of a failed job by running it again: the submission, the base, or a flaky check.

use anyhow::{Result, ensure};
use crewbus_protocol::{delegation::ReportFlakyCheck, task::Commit};
use crewbus_queue::{BrokenBase, CandidateEvent, Finding};
use crewbus_repo::protected_paths::scripts_run_by;

use super::{
    MergeCandidate,
    jobs::{Job, JobFailure, JobOutcome, command_label},
};

/// How many times in a row a commit must fail to be at fault.
const FAILURES_TO_BLAME: usize = 3;
/// The same for a check that is known to be flaky. If it fails one run in five, it then wrongly rejects one submission
/// in 3,000.
const FAILURES_TO_BLAME_IF_FLAKY: usize = 5;
/// After this many failures, the candidate is checked with no other beside it, and the base is tested.
const FAILURES_TO_RUN_ALONE: usize = 2;
/// How many checks [`MergeCandidate::retry_side_by_side`] runs at once.
const SIDE_BY_SIDE_RUNS: usize = 4;
const TASK_ID_VARIABLE: &str = "CREWBUS_TASK_ID";

/// The outcome of a job after its retries.
pub enum RetriedJob {
    Passed {
        evidence: String,
    },
    /// The finding says what is at fault.
    Failed(Finding),
}

enum SideBySide {
    Passed {
        evidence: String,
    },
    SubmissionFails(JobFailure),
    /// The runs have to be repeated one at a time.
    Unclear,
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
        if self.may_retry_side_by_side(job, &last_failure) {
            match self.retry_side_by_side(merge, job).await? {
                SideBySide::Passed { evidence } => {
                    self.send(CandidateEvent::MayRunWithOthers);
                    return self.pass_on_retry(merge, evidence, last_failure, failures).await;
                }
                SideBySide::SubmissionFails(failure) => {
                    return Ok(RetriedJob::Failed(Finding::rejected(failure.evidence)));
                }
                SideBySide::Unclear => {}
            }
        }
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
                self.run_alone().await;
                if let Some(finding) = self.blame_base(job, &last_failure).await? {
                    return Ok(RetriedJob::Failed(finding));
                }
            }
        }
        Ok(RetriedJob::Failed(Finding::rejected(last_failure.evidence)))
    }

    fn may_retry_side_by_side(&self, job: Job, failure: &JobFailure) -> bool {
        // A `setup` that has failed would fail in each slot, and slowly.
        let has_check_failed = failure.check_label.is_some();
        has_check_failed
            && self.failures_to_blame(job) == FAILURES_TO_BLAME
            && self.config.parallel_checks() >= SIDE_BY_SIDE_RUNS
            && !self.is_repair()
    }

    /// Runs the check twice on the commit and twice on the base, all at once, which takes the time of one run.
    ///
    /// If both runs on the base pass, then checks do not get in each other's way, and the submission is at fault.
    async fn retry_side_by_side(&self, merge: &Commit, job: Job<'_>) -> Result<SideBySide> {
        let base_job = self.job_for_base(job).await?;
        if base_job != job {
            return Ok(SideBySide::Unclear);
        }
        self.run_alone().await;
        let (first, second, first_on_base, second_on_base) = tokio::try_join!(
            self.run_job(merge, job),
            self.run_job_aside(merge, job),
            self.run_job_aside(self.base(), job),
            self.run_job_aside(self.base(), job),
        )?;

        let does_base_pass = [first_on_base, second_on_base].iter().all(|run| matches!(run, JobOutcome::Passed { .. }));
        Ok(match (first, second) {
            (JobOutcome::Passed { evidence }, _) | (_, JobOutcome::Passed { evidence }) => {
                SideBySide::Passed { evidence }
            }
            (JobOutcome::Failed(failure), _) if does_base_pass => SideBySide::SubmissionFails(failure),
            _ => SideBySide::Unclear,
        })
    }

    fn is_repair(&self) -> bool {
        self.task().is_some_and(|task| task.is_base_repair())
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
    pub(super) async fn report_flaky_check(&self, commit: &Commit, failure: JobFailure) -> Result<()> {
        let Some(check) = failure.check_label else { return Ok(()) };
        self.context.log(format!("`{check}` is flaky: it failed and then passed on {}", commit.short()));
        self.context.flaky_checks.borrow_mut().insert(check.clone());

        let repository = self.context.worker.repository.clone();
        self.context
            .call(&ReportFlakyCheck { repository, check, commit: commit.clone(), output: failure.evidence })
            .await?;
        Ok(())
    }

    /// Tests the base without the submission. Returns a finding if the base fails too.
    async fn blame_base(&self, job: Job<'_>, submission_failure: &JobFailure) -> Result<Option<Finding>> {
        let Some(task) = self.task().filter(|_| !self.is_repair()) else { return Ok(None) };
        let base_job = self.job_for_base(job).await?;
        let Some(base_failure) = self.lasting_failure(self.base(), base_job).await? else { return Ok(None) };
        ensure_sandbox_is_not_the_cause(&base_failure.evidence)?;

        let is_tasks_check = matches!(job, Job::Check(_)) && base_job == job;
        Ok(Some(Finding::BrokenBase(BrokenBase {
            evidence: format!("With no new work merged in, {}", base_failure.evidence),
            check_of: is_tasks_check.then(|| task.id.clone()),
            submission_failure: Some(submission_failure.evidence.clone()),
        })))
    }

    /// Runs a job with retries. Returns the last failure if it fails every time.
    pub(super) async fn lasting_failure(&self, commit: &Commit, job: Job<'_>) -> Result<Option<JobFailure>> {
        let mut last_failure = None;
        for _ in 0..self.failures_to_blame(job) {
            match self.run_job(commit, job).await? {
                JobOutcome::Failed(failure) => last_failure = Some(failure),
                JobOutcome::Passed { .. } => {
                    if let Some(failure) = last_failure {
                        self.report_flaky_check(commit, failure).await?;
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
    pub(super) async fn uses_task_id(&self, check: &str) -> Result<bool> {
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
pub(super) fn ensure_sandbox_is_not_the_cause(evidence: &str) -> Result<()> {
    let advice = crewbus_exec::remedies_in(evidence);
    ensure!(advice.is_empty(), "{}\nWith no new work merged in, {evidence}", advice.join("\n"));
    Ok(())
}
