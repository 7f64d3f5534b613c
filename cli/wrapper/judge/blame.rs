//! Finds what a failure is down to: the submission, the base, or chance.

use anyhow::Result;
use crewbus_protocol::{
    delegation::Flaked,
    task::{ChoreCause, Commit},
};

use super::{
    runs::{Failure, Job, label},
    trial::{Finding, Matter, Trial},
};
use crate::project::protection::scripts_of;

/// How often a commit must fail in a row to be at fault. A check that fails one run in five then wrongs one submission
/// in 3,000, once it is known to be flaky.
const RUNS: usize = 3;
const RUNS_IF_FLAKY: usize = 5;
const TASK_ID: &str = "CREWBUS_TASK_ID";

impl Trial<'_> {
    /// Whether a check looks for one task's result. Such a check says nothing of a base.
    fn is_about_the_task(&self, check: &str) -> Result<bool> {
        let scripts = scripts_of(check);
        let grep = [&["grep", "--quiet", "--fixed-strings", TASK_ID, self.tip.as_str(), "--"], &scripts[..]].concat();
        Ok(check.contains(TASK_ID) || (!scripts.is_empty() && self.court.bench.project.git.succeeds(&grep)?))
    }

    pub fn default_check(&self) -> Result<Option<&String>> {
        match self.config.check("default") {
            Some(check) if !self.is_about_the_task(check)? => Ok(Some(check)),
            _ => Ok(None),
        }
    }

    /// What the base has to pass. A command written for one task is meant to fail until that task is done, so it is
    /// held against the base only if merged work has passed it. Otherwise the default check speaks for the base.
    fn job_for_base<'a>(&'a self, job: Job<'a>) -> Result<Job<'a>> {
        let Job::Check(check) = job else { return Ok(job) };
        let is_shared =
            self.config.checks.values().any(|own| own.0 == *check) || self.court.proven.borrow().contains(check);
        Ok(if is_shared && !self.is_about_the_task(check)? {
            job
        } else {
            self.default_check()?.map_or(Job::Nothing, Job::Check)
        })
    }

    fn runs_needed(&self, job: Job) -> usize {
        if matches!(job, Job::Check(check) if self.court.flaky.borrow().contains(&label(check))) {
            RUNS_IF_FLAKY
        } else {
            RUNS
        }
    }

    /// Reports a failure that a later run on the same commit has not repeated.
    async fn flaked(&self, commit: &Commit, Failure { check, text }: Failure) -> Result<bool> {
        let Some(check) = check else { return Ok(false) };
        self.court.say(format!("`{check}` is flaky: it failed and then passed on {}", commit.short()));
        self.court.flaky.borrow_mut().insert(check.clone());
        let repository = self.court.bench.repository.clone();
        self.court.call(&Flaked { repository, check, commit: commit.clone(), output: text }).await?;
        Ok(true)
    }

    /// How the base fails, if it does so every time.
    async fn try_base(&self, job: Job<'_>) -> Result<Option<Failure>> {
        let mut last = None;
        for _ in 0..self.runs_needed(job) {
            match (self.run(&self.base, job).await?, last.take()) {
                (Err(failure), _) => last = Some(failure),
                (Ok(_), Some(failure)) => return self.flaked(&self.base, failure).await.map(|_| None),
                (Ok(_), None) => break,
            }
        }
        Ok(last)
    }

    /// Gives the evidence that the merge passes, or the finding on whatever is at fault.
    pub async fn prove(&self, merge: &Commit, job: Job<'_>) -> Result<Result<String, Finding>> {
        let mut failure = match self.run(merge, job).await? {
            Ok(evidence) => return Ok(Ok(evidence)),
            Err(failure) => failure,
        };
        // Until then the fault may lie with a trial that it is stacked on.
        self.until_first().await;
        let mut runs = 1;
        while runs < self.runs_needed(job) {
            match self.run(merge, job).await? {
                Err(again) => (failure, runs) = (again, runs + 1),
                Ok(evidence) => {
                    self.is_alone.set(false);
                    let is_flaky = self.flaked(merge, failure).await?;
                    return Ok(Ok(if is_flaky { format!("flaky: on run {}, {evidence}", runs + 1) } else { evidence }));
                }
            }
            // Checks that run side by side can also fail each other, by way of a port or a database.
            if !self.is_alone.replace(true) {
                self.court.stirred.notify_one();
                tokio::task::yield_now().await;
                if let Some(finding) = self.blame_base(job, &failure).await? {
                    return Ok(Err(finding));
                }
            }
        }
        Ok(Err(match self.matter {
            Matter::Submission(_) => Finding::Rejected(failure.text),
            Matter::Base { .. } => {
                let evidence = format!("With the base branch merged in, {}", failure.text);
                Finding::Triage { cause: ChoreCause::RedBase, evidence, check_of: None, own: None }
            }
        }))
    }

    async fn blame_base(&self, job: Job<'_>, own: &Failure) -> Result<Option<Finding>> {
        let mends_it = |task: &&crewbus_protocol::task::Task| {
            task.chore.as_ref().is_some_and(|chore| chore.cause == ChoreCause::RedBase)
        };
        let Some(task) = self.task().filter(|task| !mends_it(task)) else { return Ok(None) };
        let for_base = self.job_for_base(job)?;
        Ok(self.try_base(for_base).await?.map(|failure| Finding::Triage {
            cause: ChoreCause::RedBase,
            evidence: format!("With no new work merged in, {}", failure.text),
            check_of: (matches!(job, Job::Check(_)) && for_base == job).then(|| task.id.clone()),
            own: Some(own.text.clone()),
        }))
    }
}
