//! Finds what a failure is down to: the submission, the base, or chance.

use anyhow::{Result, ensure};
use crewbus_protocol::{
    delegation::Flaked,
    task::{ChoreCause, Commit, Task},
};
use crewbus_repo::protection::scripts_of;

use super::{
    candidate::{CandidateSource, Finding, MergeCandidate},
    jobs::{Failure, Job, JobOutcome, label},
};

/// How often a commit must fail in a row to be at fault. A check that fails one run in five then wrongs one submission
/// in 3,000, once it is known to be flaky.
const RUNS: usize = 3;
const RUNS_IF_FLAKY: usize = 5;
const TASK_ID: &str = "CREWBUS_TASK_ID";

pub enum Proof {
    /// With the evidence.
    Passed(String),
    /// With the finding on whatever is at fault.
    Failed(Finding),
}

/// A base that fails for want of a sandbox setting is the Chief's to mend. An agent could only bend the check.
fn ensure_sandbox_is_not_the_cause(failure: &Failure) -> Result<()> {
    let cures = crewbus_exec::cures_in(&failure.text);
    ensure!(cures.is_empty(), "{}\nWith no new work merged in, {}", cures.join("\n"), failure.text);
    Ok(())
}

impl MergeCandidate<'_> {
    /// Whether a check looks for one task's result. Such a check says nothing of a base.
    async fn is_about_the_task(&self, check: &str) -> Result<bool> {
        let scripts = scripts_of(check);
        let grep = ["--literal-pathspecs", "grep", "--quiet", "--fixed-strings", TASK_ID, self.tip.as_str(), "--"];
        let grep = [&grep[..], &scripts[..]].concat();
        Ok(check.contains(TASK_ID) || (!scripts.is_empty() && self.context.project().git.succeeds(&grep).await?))
    }

    pub async fn default_check(&self) -> Result<Option<&String>> {
        match self.config.check("default") {
            Some(check) if !self.is_about_the_task(check).await? => Ok(Some(check)),
            _ => Ok(None),
        }
    }

    /// What the base has to pass. A command written for one task is meant to fail until that task is done, so it is
    /// held against the base only if merged work has passed it. Otherwise the default check speaks for the base.
    async fn job_for_base<'a>(&'a self, job: Job<'a>) -> Result<Job<'a>> {
        let Job::Check(check) = job else { return Ok(job) };
        let is_shared = self.config.checks.values().any(|own| own.0 == *check)
            || self.context.proven_checks.borrow().contains(check);
        if is_shared && !self.is_about_the_task(check).await? {
            return Ok(job);
        }
        Ok(self.default_check().await?.map_or(Job::Nothing, Job::Check))
    }

    fn runs_needed(&self, job: Job) -> usize {
        let is_flaky = matches!(job, Job::Check(check) if self.context.flaky_checks.borrow().contains(&label(check)));
        if is_flaky { RUNS_IF_FLAKY } else { RUNS }
    }

    /// Reports a failure that a later run on the same commit has not repeated, and says whether it was a check's.
    async fn report_flaky(&self, commit: &Commit, Failure { check, text }: Failure) -> Result<bool> {
        let Some(check) = check else { return Ok(false) };
        self.context.log(format!("`{check}` is flaky: it failed and then passed on {}", commit.short()));
        self.context.flaky_checks.borrow_mut().insert(check.clone());
        let repository = self.context.worker.repository.clone();
        self.context.call(&Flaked { repository, check, commit: commit.clone(), output: text }).await?;
        Ok(true)
    }

    /// How the base fails, if it does so every time.
    async fn try_base(&self, job: Job<'_>) -> Result<Option<Failure>> {
        let mut last = None;
        for _ in 0..self.runs_needed(job) {
            match self.run(&self.base, job).await? {
                JobOutcome::Failed(failure) => last = Some(failure),
                JobOutcome::Passed(_) => {
                    if let Some(failure) = last {
                        self.report_flaky(&self.base, failure).await?;
                    }
                    return Ok(None);
                }
            }
        }
        Ok(last)
    }

    pub async fn run_with_retries(&self, merge: &Commit, job: Job<'_>) -> Result<Proof> {
        let mut failure = match self.run(merge, job).await? {
            JobOutcome::Passed(evidence) => return Ok(Proof::Passed(evidence)),
            JobOutcome::Failed(failure) => failure,
        };
        // Until then the fault may lie with a candidate that it is stacked on.
        self.until_first().await;
        let mut runs = 1;
        while runs < self.runs_needed(job) {
            runs += 1;
            match self.run(merge, job).await? {
                JobOutcome::Failed(again) => failure = again,
                JobOutcome::Passed(evidence) => {
                    self.is_alone.set(false);
                    let is_flaky = self.report_flaky(merge, failure).await?;
                    return Ok(Proof::Passed(if is_flaky {
                        format!("flaky: on run {runs}, {evidence}")
                    } else {
                        evidence
                    }));
                }
            }
            // Checks that run side by side can also fail each other, by way of a port or a database.
            if !self.is_alone.replace(true) {
                self.context.candidate_changed.notify_one();
                tokio::task::yield_now().await;
                if let Some(finding) = self.blame_base(job, &failure).await? {
                    return Ok(Proof::Failed(finding));
                }
            }
        }
        Ok(Proof::Failed(match self.source {
            CandidateSource::Submission(_) => Finding::Rejected(failure.text),
            CandidateSource::Base { .. } => {
                ensure_sandbox_is_not_the_cause(&failure)?;
                let evidence = format!("With the base branch merged in, {}", failure.text);
                Finding::Triage { cause: ChoreCause::RedBase, evidence, check_of: None, own: None }
            }
        }))
    }

    async fn blame_base(&self, job: Job<'_>, own: &Failure) -> Result<Option<Finding>> {
        let mends_it = |task: &&Task| task.chore.as_ref().is_some_and(|chore| chore.cause == ChoreCause::RedBase);
        let Some(task) = self.task().filter(|task| !mends_it(task)) else { return Ok(None) };
        let for_base = self.job_for_base(job).await?;
        let Some(failure) = self.try_base(for_base).await? else { return Ok(None) };
        ensure_sandbox_is_not_the_cause(&failure)?;
        Ok(Some(Finding::Triage {
            cause: ChoreCause::RedBase,
            evidence: format!("With no new work merged in, {}", failure.text),
            check_of: (matches!(job, Job::Check(_)) && for_base == job).then(|| task.id.clone()),
            own: Some(own.text.clone()),
        }))
    }
}
