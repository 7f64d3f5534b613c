//! Runs one job in a candidate's slot. A job is `setup`, followed by a check or by the generators.

use anyhow::Result;
use crewbus_exec::{Capture, Exit};
use crewbus_protocol::{shorten, task::Commit};
use crewbus_repo::{
    sandbox_settings::Purpose,
    slot::{SetupOutcome, Slot},
};
use tokio::sync::watch;

use super::MergeCandidate;

const MAX_LABEL_CHARS: usize = 300;

/// What is run after `setup`.
#[derive(Clone, Copy, PartialEq)]
pub enum Job<'a> {
    SetupOnly,
    /// Rebuilds the generated files.
    Generate,
    /// Runs this command.
    Check(&'a str),
}

pub enum JobOutcome {
    Passed { evidence: String },
    Failed(JobFailure),
}

pub struct JobFailure {
    /// The label of the check, or `None` if `setup` or a generator failed.
    pub check_label: Option<String>,
    pub evidence: String,
}

/// Counts one running check for as long as it lives. `parallel_checks` limits a judge's checks over all its stacks.
struct CheckTurn<'a>(&'a watch::Sender<usize>);

impl<'a> CheckTurn<'a> {
    async fn wait(running_checks: &'a watch::Sender<usize>, limit: usize) -> Self {
        // This fails only when the sender is dropped, and we have the sender. All checks run on one thread, so none can
        // start between the wait and the count.
        _ = running_checks.subscribe().wait_for(|count| *count < limit).await;
        running_checks.send_modify(|count| *count += 1);
        Self(running_checks)
    }
}

impl Drop for CheckTurn<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// The form in which a command is shown, and is listed among the flaky checks.
pub fn command_label(script: &str) -> String {
    shorten(script, MAX_LABEL_CHARS)
}

impl MergeCandidate<'_> {
    /// Runs a job on a clean checkout of `commit`, in the candidate's own slot.
    pub(super) async fn run_job(&self, commit: &Commit, job: Job<'_>) -> Result<JobOutcome> {
        match self.clean_checkout.take() {
            Some(checked_out) if checked_out == *commit => {}
            _ => self.slot.reset(commit, &self.config).await?,
        }
        self.run_job_in(&self.slot, commit, job).await
    }

    /// Like [`Self::run_job`], in another slot, so that it can run at the same time.
    pub(super) async fn run_job_aside(&self, commit: &Commit, job: Job<'_>) -> Result<JobOutcome> {
        let slot = self.context.slots.take_free_slot(&self.stack.base).await?;
        slot.reset(commit, &self.config).await?;
        self.run_job_in(&slot, commit, job).await
    }

    async fn run_job_in(&self, slot: &Slot, commit: &Commit, job: Job<'_>) -> Result<JobOutcome> {
        slot.prepare_agent_git(&self.config).await?;
        let setup_failure = self.run_setup(slot, commit).await?;
        let outcome = match (job, setup_failure) {
            // A lockfile may be one of the generated files, and `setup` may not work until it is rebuilt.
            (Job::Generate, _) => self.run_generators(slot, commit).await?,
            (_, Some(failure)) => JobOutcome::Failed(failure),
            (Job::SetupOnly, None) => JobOutcome::Passed { evidence: String::new() },
            (Job::Check(check), None) => {
                let _turn = CheckTurn::wait(&self.context.running_checks, self.config.parallel_checks()).await;
                self.run_script(slot, Purpose::Check, check, commit).await?
            }
        };
        if matches!(outcome, JobOutcome::Failed(_)) {
            slot.require_free_space()?;
        }
        Ok(outcome)
    }

    /// Runs `setup`, unless the slot has its results already.
    async fn run_setup(&self, slot: &Slot, commit: &Commit) -> Result<Option<JobFailure>> {
        let Some(inputs) = slot.begin_setup(&self.config, &self.copied_files).await? else { return Ok(None) };
        if let Some(script) = &self.config.setup
            && let JobOutcome::Failed(failure) = self.run_script(slot, Purpose::Setup, script, commit).await?
        {
            return Ok(Some(failure));
        }
        match slot.finish_setup(inputs, &self.config).await? {
            SetupOutcome::Saved => Ok(None),
            SetupOutcome::Unusable(how) => {
                Ok(Some(JobFailure { check_label: None, evidence: format!("the setup {how}") }))
            }
        }
    }

    /// Runs each generator once, even if it makes several files. It stops at the first failure.
    async fn run_generators(&self, slot: &Slot, commit: &Commit) -> Result<JobOutcome> {
        let mut already_run = Vec::new();
        for script in self.config.generated.values().map(|script| &script.0) {
            if already_run.contains(&script) {
                continue;
            }
            already_run.push(script);
            if let JobOutcome::Failed(failure) = self.run_script(slot, Purpose::Other, script, commit).await? {
                return Ok(JobOutcome::Failed(failure));
            }
        }
        Ok(JobOutcome::Passed { evidence: String::new() })
    }

    /// The script runs code that an agent wrote, so it gets no token.
    async fn run_script(&self, slot: &Slot, purpose: Purpose, script: &str, commit: &Commit) -> Result<JobOutcome> {
        let mut launch = slot.launch(purpose, &self.config).await?;
        launch.set_script(script);
        if let Some(task) = self.task() {
            launch.set_env("CREWBUS_TASK_ID", task.id.as_str());
        }

        let kind = match purpose {
            Purpose::Setup => "setup",
            Purpose::Check => "check",
            Purpose::Agent | Purpose::Other => "generator",
        };
        let name = format!("the {kind} `{}`", command_label(script));
        let target = if commit == self.base() { "the base" } else { "the merge" };
        self.sink.log_note(&format!("{} runs {name} on {target}, {}", self.context.name(), commit.short()));

        let capture = Capture::new(&self.sink)?;
        let mut process = launch.spawn(capture.writer()?, capture.writer()?).await?;
        let exit = process.wait_with_timeout(self.config.check_timeout()).await?;
        let output = process.collect_output(capture).await?;

        let evidence = match exit {
            Exit::Status(status) if status.success() => {
                return Ok(JobOutcome::Passed { evidence: format!("{name} passed\n{output}") });
            }
            Exit::Status(status) => format!("{name} failed ({status})\n{output}"),
            Exit::Killed(reason) => format!("{name} {reason}\n{output}"),
        };
        let check_label = (purpose == Purpose::Check).then(|| command_label(script));
        Ok(JobOutcome::Failed(JobFailure { check_label, evidence }))
    }
}
