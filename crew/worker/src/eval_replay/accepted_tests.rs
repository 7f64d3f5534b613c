//! Judges a replayed task by the tests of its accepted commit. They replace whatever the agent has done to the tests.

use anyhow::Result;
use crewbus_protocol::task::Commit;
use crewbus_repo::{check_scripts::CheckScripts, test_files::TestDiff};
use crewbus_suite::{Outcome as TestOutcome, Restoration};

use super::{Outcome, TaskResult, history::PastTask};
use crate::judge::jobs::{Job, JobOutcome, JobRunner};

pub struct AcceptedTests<'a> {
    past: &'a PastTask,
    runner: JobRunner,
    /// How many tests the accepted commit passes, as far as the check's runner says.
    passed_count: usize,
    /// Whether the task's base passes them too. They then show only that a change breaks nothing.
    pub pass_without_change: bool,
}

pub enum Usability<'a> {
    Usable(Box<AcceptedTests<'a>>),
    /// It holds the reason.
    Unusable(String),
}

impl<'a> AcceptedTests<'a> {
    /// Runs the check with and without the accepted change, before anything is spent on the task.
    pub async fn try_out(past: &'a PastTask, runner: JobRunner) -> Result<Usability<'a>> {
        let accepted_run = runner.run(&past.accepted, Job::Check(&past.check)).await?;
        if !accepted_run.has_passed {
            return Ok(Usability::Unusable(format!("even on its accepted commit, {}", accepted_run.evidence)));
        }
        let mut tests = Self { past, runner, passed_count: passed_count(&accepted_run), pass_without_change: false };
        tests.pass_without_change = tests.run_on(&past.base).await?.outcome == Outcome::Passed;
        Ok(Usability::Usable(Box::new(tests)))
    }

    /// `result` is the agent's commit, whose parent is the task's base.
    pub async fn judge(&self, result: &Commit) -> Result<TaskResult> {
        if let Some(script) = self.changed_check_script(result).await? {
            return Ok(self.failure(&format!("it changes {script}, which the check runs")));
        }
        let config = &self.runner.settings.config;
        if config.generated.is_empty() {
            return self.run_on(result).await;
        }
        let generated = self.runner.run(result, Job::Generate).await?;
        if !generated.has_passed {
            return self.blame(&generated).await;
        }
        self.run_on(&self.runner.slot.amend_generated(config).await?).await
    }

    async fn run_on(&self, code: &Commit) -> Result<TaskResult> {
        let slot = &self.runner.slot;
        let difference = TestDiff::read(slot.git(), &self.runner.settings.config, &self.past.accepted, code).await?;
        let with_accepted_tests = difference.commit_with_old_tests(slot.git(), Restoration::OldTestsOnly).await?;
        slot.pin(&with_accepted_tests).await?;

        let run = self.runner.run(&with_accepted_tests, Job::Check(&self.past.check)).await?;
        if !run.has_passed {
            return self.blame(&run).await;
        }
        // Code can end a test run early, with the status of a pass.
        if passed_count(&run) < self.passed_count {
            let reason =
                format!("only {} of the {} accepted tests ran and passed", passed_count(&run), self.passed_count);
            return Ok(self.failure(&reason));
        }
        Ok(TaskResult::new(&self.past.task.id, Outcome::Passed, ""))
    }

    /// If a job has failed before its check could run, the cause may be ours, such as a registry that is down. It is the
    /// agent's only if the base can still be set up.
    async fn blame(&self, failed: &JobOutcome) -> Result<TaskResult> {
        if failed.check_label.is_none() {
            let on_base = self.runner.run(&self.past.base, Job::SetupOnly).await?;
            if !on_base.has_passed {
                let reason = format!("even without its change, {}", on_base.evidence);
                return Ok(TaskResult::new(&self.past.task.id, Outcome::Error, &reason));
            }
        }
        Ok(self.failure(&failed.evidence))
    }

    /// A script of the check that the agent has changed, and the accepted change has not.
    async fn changed_check_script(&self, result: &Commit) -> Result<Option<String>> {
        let git = self.runner.slot.git();
        let PastTask { base, accepted, check, .. } = self.past;
        let scripts = CheckScripts::find(git, accepted, &[check]).await?.files;
        let changed_then = git.changed_paths(base, accepted).await?;

        let config = &self.runner.settings.config;
        let is_off_limits = |path: &String| {
            // A test file is put back anyway.
            scripts.contains(path) && !changed_then.contains(path) && !config.is_test_file(path)
        };
        Ok(git.changed_paths(base, result).await?.into_iter().find(is_off_limits))
    }

    fn failure(&self, reason: &str) -> TaskResult {
        TaskResult::new(&self.past.task.id, Outcome::Failed, reason)
    }
}

fn passed_count(run: &JobOutcome) -> usize {
    run.tests.with_outcome(TestOutcome::Passed).count()
}
