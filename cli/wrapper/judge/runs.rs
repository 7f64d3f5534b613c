//! One run of a check, or of the generators, in a trial's worktree.

use anyhow::Result;
use crewbus_protocol::{shorten, task::Commit};

use super::trial::Trial;
use crate::wrapper::{VARIABLES, capture::Capture, run_for, shell};

/// What is run after setup.
#[derive(Clone, Copy, PartialEq)]
pub enum Job<'a> {
    Nothing,
    Rebuild,
    Check(&'a String),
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

impl Trial<'_> {
    /// Gives the evidence that `commit` passes, or how it fails.
    pub async fn run(&self, commit: &Commit, job: Job<'_>) -> Result<Result<String, Failure>> {
        if !self.is_fresh.take() {
            self.slot.reset(commit, false)?;
        }
        let other = |text| Failure { check: None, text };
        let unprepared = self.set_up(commit).await?.err();
        match (job, unprepared) {
            // A lockfile may be among the generated, and setup may not work until that is rebuilt.
            (Job::Rebuild, _) => {
                let mut scripts = Vec::new();
                for script in self.config.generated.values().map(|script| &script.0) {
                    if !scripts.contains(&script)
                        && let Err(text) = self.execute("generator", script, commit).await?
                    {
                        return Ok(Err(other(text)));
                    }
                    scripts.push(script);
                }
                Ok(Ok(String::new()))
            }
            (_, Some(text)) => Ok(Err(other(text))),
            (Job::Nothing, None) => Ok(Ok(String::new())),
            (Job::Check(check), None) => Ok(self
                .execute("check", check, commit)
                .await?
                .map_err(|text| Failure { check: Some(label(check)), text })),
        }
    }

    async fn set_up(&self, commit: &Commit) -> Result<Result<(), String>> {
        let Some(inputs) = self.slot.begin_setup(&self.court.bench.project, &self.config, &self.copies)? else {
            return Ok(Ok(()));
        };
        if let Some(setup) = &self.config.setup
            && let Err(text) = self.execute("setup", setup, commit).await?
        {
            return Ok(Err(text));
        }
        Ok(self.slot.set_up(inputs)?.map_err(|how| format!("the setup {how}")))
    }

    /// Runs code that an agent wrote, so it gets no token.
    async fn execute(&self, what: &str, script: &str, commit: &Commit) -> Result<Result<String, String>> {
        let (mut command, named) = (shell(script), format!("the {what} `{}`", label(script)));
        VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        self.slot.host(&mut command);
        command.envs(self.task().map(|task| ("CREWBUS_TASK_ID", task.id.as_str())));
        let on = if *commit == self.base { "the base" } else { "the merge" };
        self.outlet.announce(&format!("{} runs {named} on {on}, {}", self.court.name(), commit.short()));
        let capture = Capture::attach(&mut command, &self.outlet)?;
        let (ended, output) = (run_for(command, self.config.check_timeout()).await?, capture.finish());
        Ok(match ended {
            Ok(status) if status.success() => Ok(format!("{named} passed\n{output}")),
            Ok(status) => Err(format!("{named} failed ({status})\n{output}")),
            Err(why) => Err(format!("{named} {why}\n{output}")),
        })
    }
}
