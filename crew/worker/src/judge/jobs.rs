//! One run of a check, or of the generators, in a candidate's slot.

use anyhow::Result;
use crewbus_exec::{Capture, Exit};
use crewbus_protocol::{shorten, task::Commit};
use crewbus_repo::{sandbox_settings::Purpose, slot::SetupOutcome};

use super::candidate::MergeCandidate;

/// What is run after setup.
#[derive(Clone, Copy, PartialEq)]
pub enum Job<'a> {
    Nothing,
    Rebuild,
    Check(&'a String),
}

pub enum JobOutcome {
    /// With the evidence.
    Passed(String),
    Failed(Failure),
}

pub struct Failure {
    /// The check, unless it was something else that failed.
    pub check: Option<String>,
    pub text: String,
}

/// How a command is shown, and known among the flaky.
pub fn label(script: &str) -> String {
    shorten(script, 300)
}

impl MergeCandidate<'_> {
    pub async fn run(&self, commit: &Commit, job: Job<'_>) -> Result<JobOutcome> {
        if !self.is_fresh.take() {
            self.slot.reset(commit, &self.config).await?;
        }
        self.slot.provide_git(&self.config).await?;
        let setup_failure = self.set_up(commit).await?;
        match (job, setup_failure) {
            // A lockfile may be among the generated, and setup may not work until that is rebuilt.
            (Job::Rebuild, _) => self.run_generators(commit).await,
            (_, Some(failure)) => Ok(JobOutcome::Failed(failure)),
            (Job::Nothing, None) => Ok(JobOutcome::Passed(String::new())),
            (Job::Check(check), None) => self.execute(Purpose::Check, check, commit).await,
        }
    }

    async fn run_generators(&self, commit: &Commit) -> Result<JobOutcome> {
        let mut done = Vec::new();
        for script in self.config.generated.values().map(|script| &script.0) {
            if !done.contains(&script)
                && let failed @ JobOutcome::Failed(_) = self.execute(Purpose::Other, script, commit).await?
            {
                return Ok(failed);
            }
            done.push(script);
        }
        Ok(JobOutcome::Passed(String::new()))
    }

    async fn set_up(&self, commit: &Commit) -> Result<Option<Failure>> {
        let Some(inputs) = self.slot.begin_setup(&self.config, &self.copies).await? else { return Ok(None) };
        if let Some(setup) = &self.config.setup
            && let JobOutcome::Failed(failure) = self.execute(Purpose::Setup, setup, commit).await?
        {
            return Ok(Some(failure));
        }
        Ok(match self.slot.finish_setup(inputs, &self.config).await? {
            SetupOutcome::Kept => None,
            SetupOutcome::Unusable(how) => Some(Failure { check: None, text: format!("the setup {how}") }),
        })
    }

    /// Runs code that an agent wrote, so it gets no token.
    async fn execute(&self, purpose: Purpose, script: &str, commit: &Commit) -> Result<JobOutcome> {
        let what = match purpose {
            Purpose::Setup => "setup",
            Purpose::Check => "check",
            Purpose::Agent | Purpose::Other => "generator",
        };
        let named = format!("the {what} `{}`", label(script));
        let mut launch = self.slot.launch(purpose, &self.config).await?;
        launch.set_script(script);
        if let Some(task) = self.task() {
            launch.set_env("CREWBUS_TASK_ID", task.id.as_str());
        }
        let on = if *commit == self.base { "the base" } else { "the merge" };
        self.sink.announce(&format!("{} runs {named} on {on}, {}", self.context.name(), commit.short()));
        let capture = Capture::new(&self.sink)?;
        let mut process = launch.spawn(capture.writer()?, capture.writer()?).await?;
        let exit = process.wait_with_timeout(self.config.check_timeout()).await?;
        let output = process.output(capture).await?;
        let text = match exit {
            Exit::Status(status) if status.success() => {
                return Ok(JobOutcome::Passed(format!("{named} passed\n{output}")));
            }
            Exit::Status(status) => format!("{named} failed ({status})\n{output}"),
            Exit::Killed(why) => format!("{named} {why}\n{output}"),
        };
        Ok(JobOutcome::Failed(Failure { check: (purpose == Purpose::Check).then(|| label(script)), text }))
    }
}
