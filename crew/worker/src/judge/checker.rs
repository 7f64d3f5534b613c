//! Runs a candidate's jobs, and finds out whether a failure that comes and goes is there without the candidate too.

use std::{cell::RefCell, collections::BTreeSet, slice};

use anyhow::{Result, ensure};
use crewbus_protocol::{Branch, delegation::ReportFlakyCheck, limits, shorten, task::Commit};
use crewbus_repo::check_scripts::CheckScripts;
use crewbus_suite::{Outcome, TestId};
use futures_util::future::try_join_all;

use super::{
    context::JudgeContext,
    jobs::{Job, JobOutcome, JobRunner},
    queue_position::QueuePosition,
};

/// How many times in a row a commit must fail to be at fault.
const FAILURES_TO_BLAME: usize = 3;
/// The same for a check that is known to be flaky. If it fails one run in five, it then wrongly rejects one submission
/// in 3,000.
const FAILURES_TO_BLAME_IF_FLAKY: usize = 5;
/// How many runs the base gets to show a flaky failure. One that comes in one run of five is missed one time in 6, and
/// one time in 200 once the check is known to be flaky.
const RUNS_TO_SHOW_FLAKE: usize = 8;
const RUNS_TO_SHOW_KNOWN_FLAKE: usize = 24;
/// The base is run this many times at once. That is quicker, and shows whether checks get in each other's way.
const BASE_RUNS_AT_ONCE: usize = 2;
const TASK_ID_VARIABLE: &str = "CREWBUS_TASK_ID";

pub struct Checker<'a> {
    context: &'a JudgeContext,
    pub runner: JobRunner,
    pub position: QueuePosition,
    branch: Branch,
    /// Whether the candidate is to repair a base that fails its check.
    is_repair: bool,
    /// The runs of checks on the base so far.
    base_runs: RefCell<Vec<JobOutcome>>,
}

/// What is known about a failure that a later run has not repeated.
#[derive(PartialEq)]
enum OnBase {
    Shown,
    /// It is in a test that the base does not have.
    Impossible,
    NotSeenYet,
}

impl<'a> Checker<'a> {
    pub fn new(
        context: &'a JudgeContext,
        runner: JobRunner,
        position: QueuePosition,
        branch: Branch,
        is_repair: bool,
    ) -> Self {
        Self { context, runner, position, branch, is_repair, base_runs: RefCell::default() }
    }

    /// The commit that the candidate is built on.
    pub fn base(&self) -> &Commit {
        &self.runner.settings.base
    }

    /// Runs a job in the candidate's own slot.
    pub async fn run(&self, commit: &Commit, job: Job<'_>) -> Result<JobOutcome> {
        Ok(self.remember(commit, job, self.runner.run(commit, job).await?))
    }

    /// Runs a job in another slot, so that it can run at the same time.
    pub async fn run_aside(&self, commit: &Commit, job: Job<'_>) -> Result<JobOutcome> {
        let runner =
            JobRunner::new(self.context.slots.take_free_slot(&self.branch).await?, self.runner.settings.clone());
        Ok(self.remember(commit, job, runner.run(commit, job).await?))
    }

    fn remember(&self, commit: &Commit, job: Job, outcome: JobOutcome) -> JobOutcome {
        if let Job::Check(check) = job {
            if outcome.has_passed {
                self.context.history.add_passed_run(commit, check, &outcome.tests);
            }
            if commit == self.base() {
                self.base_runs.borrow_mut().push(outcome.clone());
            }
        }
        outcome
    }

    pub fn failures_to_blame(&self, job: Job) -> usize {
        match job {
            Job::Check(check) if self.context.history.is_flaky(check) => FAILURES_TO_BLAME_IF_FLAKY,
            _ => FAILURES_TO_BLAME,
        }
    }

    /// Runs a job with retries, on a commit whose code has been verified. Returns the last failure if it fails every
    /// time.
    pub async fn lasting_failure(&self, commit: &Commit, job: Job<'_>) -> Result<Option<JobOutcome>> {
        let mut last_failure = None;
        for _ in 0..self.failures_to_blame(job) {
            let outcome = self.run(commit, job).await?;
            if outcome.has_passed {
                self.report_flaky_check(commit, last_failure.as_slice()).await?;
                return Ok(None);
            }
            last_failure = Some(outcome);
        }
        Ok(last_failure)
    }

    /// Whether the base has these failures too, now and then. They are of a check that the candidate has also passed.
    /// The candidate must be at the front of the queue.
    pub async fn is_flaky_on_base(&self, check: &str, failures: &[JobOutcome]) -> Result<bool> {
        let is_flaky = self.run_base_until_known(check, failures).await?;
        self.position.run_with_others();
        Ok(is_flaky)
    }

    async fn run_base_until_known(&self, check: &str, failures: &[JobOutcome]) -> Result<bool> {
        let limit = if self.context.history.is_flaky(check) { RUNS_TO_SHOW_KNOWN_FLAKE } else { RUNS_TO_SHOW_FLAKE };
        let runs_at_once = self.runner.settings.config.parallel_checks().min(BASE_RUNS_AT_ONCE);
        loop {
            let mut base_runs = self.base_runs.borrow().clone();
            base_runs.retain(|run| failures.iter().any(|failure| failure.check_label == run.check_label));
            let findings: Vec<_> = failures.iter().map(|failure| self.look_for(check, failure, &base_runs)).collect();
            if findings.iter().all(|finding| *finding == OnBase::Shown) {
                if base_runs.iter().any(|run| run.has_passed) {
                    base_runs.retain(|run| !run.has_passed);
                    self.report_flaky_check(self.base(), &base_runs).await?;
                }
                return Ok(true);
            }
            if findings.contains(&OnBase::Impossible) || self.base_runs.borrow().len() >= limit {
                return Ok(false);
            }

            // The candidates behind this one give up their slots, so that the judge needs no more than it has.
            self.position.run_alone().await;
            let others = try_join_all((1..runs_at_once).map(|_| self.run_aside(self.base(), Job::Check(check))));
            tokio::try_join!(self.run(self.base(), Job::Check(check)), others)?;
        }
    }

    fn look_for(&self, check: &str, failure: &JobOutcome, base_runs: &[JobOutcome]) -> OnBase {
        let mut failed_tests = failure.tests.with_outcome(Outcome::Failed).peekable();
        if failed_tests.peek().is_none() {
            let has_failed = base_runs.iter().any(|run| !run.has_passed && run.tests.failed().is_empty());
            let has_passed = self.is_repair || base_runs.iter().any(|run| run.has_passed);
            return if has_failed && has_passed { OnBase::Shown } else { OnBase::NotSeenYet };
        }

        let mut finding = OnBase::Shown;
        for test in failed_tests.filter(|test| !self.context.history.is_flaky_test(check, &self.test_label(test))) {
            let has_had =
                |outcome| base_runs.iter().any(|run| run.tests.with_outcome(outcome).any(|other| other == test));
            let is_known_to_base = has_had(Outcome::Failed) || has_had(Outcome::Passed);
            if !is_known_to_base && base_runs.iter().any(|run| run.has_passed) {
                return OnBase::Impossible;
            }
            if !has_had(Outcome::Failed) || !(has_had(Outcome::Passed) || self.is_repair) {
                finding = OnBase::NotSeenYet;
            }
        }
        finding
    }

    /// The form in which the ledger lists a test.
    pub fn test_label(&self, test: &TestId) -> String {
        shorten(&self.runner.settings.sink.secrets.redact(&test.to_string()), limits::MAX_TEST_NAME_CHARS)
    }

    /// Reports failures on a verified commit that has also passed, if it was a check that failed.
    pub async fn report_flaky_check(&self, commit: &Commit, failures: &[JobOutcome]) -> Result<()> {
        let Some(JobOutcome { check_label: Some(check), evidence, .. }) = failures.last() else { return Ok(()) };
        self.context.log(format!("`{check}` is flaky: it has both failed and passed on {}", commit.short()));

        let failed_tests = failures.iter().flat_map(|failure| failure.tests.with_outcome(Outcome::Failed));
        let tests: BTreeSet<_> = failed_tests.map(|test| self.test_label(test)).collect();
        let request = ReportFlakyCheck {
            repository: self.context.worker.repository.clone(),
            check: check.clone(),
            commit: commit.clone(),
            output: evidence.clone(),
            tests: tests.into_iter().take(limits::MAX_LISTED_TESTS).collect(),
        };
        self.context.history.add_flaky_check(&self.context.call(&request).await?);
        Ok(())
    }

    /// Whether a check, or a script that it runs, reads the task's id. Such a check looks for one task's result, and so
    /// says nothing about any other commit.
    pub async fn uses_task_id(&self, check: &str) -> Result<bool> {
        if check.contains(TASK_ID_VARIABLE) {
            return Ok(true);
        }
        let git = &self.context.project().git;
        let tip = &self.runner.settings.owners_tip;
        let scripts = CheckScripts::find(git, tip, slice::from_ref(&check)).await?.files;
        if scripts.is_empty() {
            return Ok(false);
        }
        let mut grep =
            vec!["--literal-pathspecs", "grep", "--quiet", "--fixed-strings", TASK_ID_VARIABLE, tip.as_str(), "--"];
        grep.extend(scripts.iter().map(String::as_str));
        git.succeeds(&grep).await
    }
}

/// A base that fails because a sandbox setting is missing is an error for the Chief to fix. It gets no triage task,
/// because an agent could only weaken the check.
pub fn ensure_sandbox_is_not_the_cause(evidence: &str) -> Result<()> {
    let advice = crewbus_exec::remedies_in(evidence);
    ensure!(advice.is_empty(), "{}\nWith no new work merged in, {evidence}", advice.join("\n"));
    Ok(())
}
