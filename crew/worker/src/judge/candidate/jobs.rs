//! Runs one job in a candidate's slot. A job is `setup`, followed by a check or by the generators.

use anyhow::Result;
use crewbus_exec::{Capture, Exit};
use crewbus_protocol::{shorten, task::Commit};
use crewbus_repo::{sandbox_settings::Purpose, slot::SetupOutcome};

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

/// The form in which a command is shown, and is listed among the flaky checks.
pub fn command_label(script: &str) -> String {
    shorten(script, MAX_LABEL_CHARS)
}

impl MergeCandidate<'_> {
    /// Runs a job on a clean checkout of `commit`.
    pub(super) async fn run_job(&self, commit: &Commit, job: Job<'_>) -> Result<JobOutcome> {
        if !self.is_slot_clean.replace(false) {
            self.slot.reset(commit, &self.config).await?;
        }
        self.slot.prepare_agent_git(&self.config).await?;

        let setup_failure = self.run_setup(commit).await?;
        match (job, setup_failure) {
            // A lockfile may be one of the generated files, and `setup` may not work until it is rebuilt.
            (Job::Generate, _) => self.run_generators(commit).await,
            (_, Some(failure)) => Ok(JobOutcome::Failed(failure)),
            (Job::SetupOnly, None) => Ok(JobOutcome::Passed { evidence: String::new() }),
            (Job::Check(check), None) => self.run_script(Purpose::Check, check, commit).await,
        }
    }

    /// Runs `setup`, unless the slot has its results already.
    async fn run_setup(&self, commit: &Commit) -> Result<Option<JobFailure>> {
        let Some(inputs) = self.slot.begin_setup(&self.config, &self.copied_files).await? else { return Ok(None) };
        if let Some(script) = &self.config.setup
            && let JobOutcome::Failed(failure) = self.run_script(Purpose::Setup, script, commit).await?
        {
            return Ok(Some(failure));
        }
        match self.slot.finish_setup(inputs, &self.config).await? {
            SetupOutcome::Saved => Ok(None),
            SetupOutcome::Unusable(how) => {
                Ok(Some(JobFailure { check_label: None, evidence: format!("the setup {how}") }))
            }
        }
    }

    /// Runs each generator once, even if it makes several files. It stops at the first failure.
    async fn run_generators(&self, commit: &Commit) -> Result<JobOutcome> {
        let mut already_run = Vec::new();
        for script in self.config.generated.values().map(|script| &script.0) {
            if already_run.contains(&script) {
                continue;
            }
            already_run.push(script);
            if let JobOutcome::Failed(failure) = self.run_script(Purpose::Other, script, commit).await? {
                return Ok(JobOutcome::Failed(failure));
            }
        }
        Ok(JobOutcome::Passed { evidence: String::new() })
    }

    /// The script runs code that an agent wrote, so it gets no token.
    async fn run_script(&self, purpose: Purpose, script: &str, commit: &Commit) -> Result<JobOutcome> {
        let mut launch = self.slot.launch(purpose, &self.config).await?;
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
