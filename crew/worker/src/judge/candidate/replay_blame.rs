//! Finds what makes a replay fail: the owner's branch alone, or one task.

use anyhow::Result;
use crewbus_protocol::{TaskId, task::Commit};
use crewbus_repo::stack::Rebuilt;

use super::{
    MergeCandidate,
    replay_checks::{CheckScope, ReplayCheck},
};
use crate::judge::{
    checker::ensure_sandbox_is_not_the_cause,
    jobs::{Job, JobOutcome},
};

pub enum Blame {
    Base {
        evidence: String,
        /// The task whose check the owner's branch fails, if it is not the default check.
        check_of: Option<TaskId>,
    },
    Task {
        id: TaskId,
        evidence: String,
    },
}

impl MergeCandidate<'_> {
    /// Finds the first of `tasks` with which the generators or `check` fail. They are known to fail with all of them.
    pub(super) async fn find_culprit(
        &self,
        tasks: &[Rebuilt<'_>],
        check: Option<&ReplayCheck>,
        mut evidence: String,
    ) -> Result<Blame> {
        self.position().run_alone().await;
        let Some(top) = tasks.last() else { return blame_base(evidence, check) };
        if check.is_some_and(|check| check.scope == CheckScope::OneTask) {
            return match self.checker.lasting_failure(&self.owners_tip, Job::SetupOnly).await? {
                Some(failure) => blame_base(failure.evidence, None),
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
                _ => return blame_base(base_failure.evidence, check),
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
    async fn probe(&self, commit: &Commit, check: Option<&ReplayCheck>) -> Result<Option<JobOutcome>> {
        let commit = match self.with_generated_files(commit).await? {
            Ok(commit) => commit,
            Err(failure) => return Ok(Some(failure)),
        };
        match check {
            Some(check) => self.checker.lasting_failure(&commit, Job::Check(&check.command)).await,
            None => Ok(None),
        }
    }

    /// Returns the commit with its generated files rebuilt, or the failure of a generator.
    pub(super) async fn with_generated_files(&self, commit: &Commit) -> Result<Result<Commit, JobOutcome>> {
        if self.config.generated.is_empty() {
            return Ok(Ok(commit.clone()));
        }
        match self.checker.lasting_failure(commit, Job::Generate).await? {
            Some(failure) => Ok(Err(failure)),
            None => Ok(Ok(self.slot().amend_generated(&self.config).await?)),
        }
    }

    fn blame_task(&self, task: &Rebuilt<'_>, evidence: &str) -> Blame {
        let evidence = format!("it no longer passes on {} at {}: {evidence}", self.stack.base, self.owners_tip.short());
        Blame::Task { id: task.task.entry.id.clone(), evidence }
    }
}

fn blame_base(evidence: String, check: Option<&ReplayCheck>) -> Result<Blame> {
    if check.is_none_or(|check| check.scope != CheckScope::Borrowed) {
        ensure_sandbox_is_not_the_cause(&evidence)?;
    }
    let check_of = check.and_then(|check| check.of_task.clone());
    Ok(Blame::Base { evidence: format!("With none of the crew's work on it, {evidence}"), check_of })
}
