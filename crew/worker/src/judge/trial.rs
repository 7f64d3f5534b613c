//! Tries a project's `setup`, default check and `pre-commit` hook in a real slot, just as a judge would run them.

use std::{rc::Rc, time::Instant};

use anyhow::Result;
use crewbus_exec::Secrets;
use crewbus_protocol::{Name, capability::JUDGE_CAPABILITY, task::Commit};
use crewbus_repo::{Project, config::Config, slot::Slot};
use serde::Serialize;
use tokio::sync::watch;

use super::jobs::{Job, JobRunner, JobSettings};
use crate::context::redacting_sink;

/// What a trial has found.
#[derive(Serialize)]
pub struct Trial {
    pub commit: Commit,
    pub passed: bool,
    /// What ran last and how that ended, and then the end of its output.
    pub evidence: String,
    /// How many tests ran, if the runner said.
    pub tests_ran: Option<usize>,
    /// Whether the project's `pre-commit` hook was run too.
    pub tried_hook: bool,
    pub seconds: u64,
}

/// Runs `check` on the tip of the project's branch, with settings that need not have been committed yet.
pub async fn try_check(project: &Project, config: Config, check: &str) -> Result<Trial> {
    let started_at = Instant::now();
    let commit = project.base_commit().await?;
    // The crew's judge later finds this slot, and so need not run `setup` again.
    let judge: Name = JUDGE_CAPABILITY.parse().expect("it is a valid name");
    let copied_files = project.files_to_copy(&config).await?;
    let slot = Slot::claim(project, &judge).await?;
    let settings = JobSettings {
        judge,
        task: None,
        owners_tip: commit.clone(),
        config: Rc::new(config),
        base: commit.clone(),
        sink: redacting_sink(project, &Secrets::from_environment(), &copied_files),
        copied_files,
        running_checks: watch::Sender::new(0),
    };
    let runner = JobRunner::new(Rc::new(slot), settings);

    let mut outcome = runner.run(&commit, Job::Check(check)).await?;
    let tests_ran = (!outcome.tests.is_empty()).then(|| outcome.tests.ran_count());
    let hook = project.pre_commit_hook().await?.filter(|_| outcome.has_passed);
    if let Some(hook) = &hook {
        let hook_outcome = runner.run(&commit, Job::Hook { hook, parent: &commit }).await?;
        if !hook_outcome.has_passed {
            outcome = hook_outcome;
        }
    }
    let seconds = started_at.elapsed().as_secs();
    Ok(Trial {
        commit,
        passed: outcome.has_passed,
        evidence: outcome.evidence,
        tests_ran,
        tried_hook: hook.is_some(),
        seconds,
    })
}
