//! Chooses the check for a replay, and finds what makes a replay fail: the owner's branch alone, or one task.

use anyhow::Result;
use crewbus_protocol::{
    TaskId,
    delegation::Show,
    task::{Commit, Task},
};
use crewbus_repo::stack::Rebuilt;

use super::{
    MergeCandidate,
    blame::ensure_sandbox_is_not_the_cause,
    jobs::{Job, JobFailure},
};

pub struct ReplayCheck {
    pub command: String,
    /// Whether it was written for the top task, and so is meant to fail without that.
    is_for_top_task: bool,
}

pub enum Blame {
    Base { evidence: String },
    Task { id: TaskId, evidence: String },
}

impl MergeCandidate<'_> {
    /// The check of the triage task, or else the default one, or else the one that the top task has passed.
    pub(super) async fn check_for_replay(
        &self,
        part: &[Rebuilt<'_>],
        triage: Option<&Task>,
    ) -> Result<Option<ReplayCheck>> {
        let for_any_commit = match triage.and_then(|triage| self.config.check_for_task(triage).ok()) {
            Some(command) => Some(command.as_str()),
            None => self.default_check_for_base().await?,
        };
        if let Some(command) = for_any_commit {
            return Ok(Some(ReplayCheck { command: command.to_owned(), is_for_top_task: false }));
        }

        let Some(top) = part.last() else { return Ok(None) };
        let task = self.context.call(&Show { id: top.task.entry.id.clone() }).await?.task;
        match self.config.check_for_task(&task) {
            Ok(command) if !self.uses_task_id(command).await? => {
                Ok(Some(ReplayCheck { command: command.clone(), is_for_top_task: task.check_command.is_some() }))
            }
            _ => Ok(None),
        }
    }

    /// Finds the first of `tasks` with which the generators or `check` fail. They are known to fail with all of them.
    pub(super) async fn find_culprit(
        &self,
        tasks: &[Rebuilt<'_>],
        check: Option<&ReplayCheck>,
        mut evidence: String,
    ) -> Result<Blame> {
        self.run_alone().await;
        let Some(top) = tasks.last() else { return blame_base(evidence) };
        if check.is_some_and(|check| check.is_for_top_task) {
            return match self.lasting_failure(&self.owners_tip, Job::SetupOnly).await? {
                Some(failure) => blame_base(failure.evidence),
                None => Ok(self.blame_task(top, &evidence)),
            };
        }

        // The first `passing` tasks are known to pass, and the first `failing` to fail.
        let mut passing = 0;
        let mut failing = tasks.len();
        if let Some(base_failure) = self.probe(&self.owners_tip, check).await? {
            // The base may be red only until a repair that is in the stack.
            match tasks.iter().rposition(|task| task.task.entry.is_repair) {
                Some(repair) if repair + 1 < failing && self.probe(&tasks[repair].commit, check).await?.is_none() => {
                    passing = repair + 1;
                }
                _ => return blame_base(base_failure.evidence),
            }
        }

        while failing - passing > 1 {
            let middle = passing.midpoint(failing);
            match self.probe(&tasks[middle - 1].commit, check).await? {
                Some(failure) => {
                    failing = middle;
                    evidence = failure.evidence;
                }
                None => passing = middle,
            }
        }
        Ok(self.blame_task(&tasks[failing - 1], &evidence))
    }

    /// Rebuilds a commit's generated files and checks it. Returns the failure, if it fails every time.
    async fn probe(&self, commit: &Commit, check: Option<&ReplayCheck>) -> Result<Option<JobFailure>> {
        let mut commit = commit.clone();
        if !self.config.generated.is_empty() {
            if let Some(failure) = self.lasting_failure(&commit, Job::Generate).await? {
                return Ok(Some(failure));
            }
            commit = self.slot.amend_generated(&self.config).await?;
        }
        match check {
            Some(check) => self.lasting_failure(&commit, Job::Check(&check.command)).await,
            None => Ok(None),
        }
    }

    fn blame_task(&self, task: &Rebuilt<'_>, evidence: &str) -> Blame {
        let evidence = format!("it no longer passes on {} at {}: {evidence}", self.stack.base, self.owners_tip.short());
        Blame::Task { id: task.task.entry.id.clone(), evidence }
    }
}

fn blame_base(evidence: String) -> Result<Blame> {
    ensure_sandbox_is_not_the_cause(&evidence)?;
    Ok(Blame::Base { evidence: format!("With none of the crew's work on it, {evidence}") })
}
