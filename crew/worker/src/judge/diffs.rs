//! Stores the diffs that the Chief reviews. They come from the judge, since an agent could forge its worker's.

use std::{cell::RefCell, collections::HashSet};

use anyhow::Result;
use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name,
    artifacts::{Artifact, DiffSummary, Read},
    delegation::Show,
    limits,
    task::{Commit, Task},
    truncate_to_json_bytes,
};
use crewbus_repo::{
    Project,
    config::Config,
    diff_summary::{MAX_NAME_BYTES, count_lines, summarize},
    git::{Applied, Side},
    protected_paths::ChangeToProtect,
};

use crate::{artifacts::store_diff, stack::Stack};

/// The commits whose diffs are known to be stored.
#[derive(Default)]
pub struct StoredDiffs(RefCell<HashSet<Commit>>);

/// Stores the diffs of one stack's tasks.
pub struct DiffWriter<'a> {
    pub client: &'a Client,
    /// The project, with the stack's branch as its base.
    pub project: &'a Project,
    pub config: &'a Config,
    pub secrets: &'a Secrets,
    pub stored: &'a StoredDiffs,
}

/// A task's change, as one commit.
pub struct TaskChange<'a> {
    pub task: &'a Task,
    pub commit: &'a Commit,
    /// The commit by which the task names this change.
    pub known_as: &'a Commit,
    /// It is false if the gate for protected paths has found none, which saves looking again.
    pub may_change_protected_paths: bool,
}

impl StoredDiffs {
    /// Has each diff looked up again, since the store may have dropped an old one.
    pub fn forget(&self) {
        self.0.borrow_mut().clear();
    }
}

impl DiffWriter<'_> {
    pub async fn store(&self, change: &TaskChange<'_>) -> Result<()> {
        let TaskChange { task, commit, known_as, .. } = *change;
        let git = &self.project.git;
        let stored_commit = git.read_commit(commit).await?;
        let parent = stored_commit.first_parent()?;
        self.store_changes_since_rework(change, parent).await?;

        let diff = git.diff(parent.as_str(), commit.as_str(), "--patch", limits::MAX_DIFF_BYTES).await?;
        let files = git.file_changes(parent.as_str(), commit.as_str()).await?;
        let mut summary = summarize(git, self.config, &files, &diff).await?;
        if change.may_change_protected_paths {
            let paths: Vec<String> = files.into_iter().map(|file| file.path).collect();
            summary.protected = self.find_protected(change, parent, &paths).await?;
        }
        self.put(task, Artifact::Diff { commit: known_as.clone() }, &diff.text, summary).await?;
        self.stored.0.borrow_mut().insert(known_as.clone());
        Ok(())
    }

    /// Stores what the stack's tasks lack: after a replay has changed a patch, a restore, an upgrade or an outage.
    pub async fn store_missing(&self, stack: &Stack) -> Result<()> {
        for entry in stack.tasks.iter().filter(|entry| entry.is_unshipped()) {
            let known_as = entry.reviewed_commit();
            if self.stored.0.borrow().contains(known_as) {
                continue;
            }
            match self.client.call(&Read::summary(&entry.id, &Artifact::Diff { commit: known_as.clone() })).await {
                Ok(_) => _ = self.stored.0.borrow_mut().insert(known_as.clone()),
                Err(refusal) if refusal.code == Code::NotFound => {
                    let task = &self.client.call(&Show { id: entry.id.clone() }).await?.task;
                    self.store(&TaskChange { task, commit: &entry.commit, known_as, may_change_protected_paths: true })
                        .await?;
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        Ok(())
    }

    /// The change that was sent back is first applied to the new parent, so that other tasks' work does not show.
    async fn store_changes_since_rework(&self, change: &TaskChange<'_>, parent: &Commit) -> Result<()> {
        let Some(rework) = change.task.reworks.last() else { return Ok(()) };
        let git = self.project.git.clone().with_author(&Name::chief());
        if git.resolve_commit(rework.commit.as_str()).await?.is_none() {
            return Ok(());
        }
        let earlier = self.project.own_work(change.task, &rework.commit, parent).await?;
        let Applied::Clean(tree) = git.apply(&earlier.change, parent, |_| Some(Side::Change)).await? else {
            return Ok(());
        };

        let diff = git.diff(&tree, change.commit.as_str(), "--patch", limits::MAX_DIFF_BYTES).await?;
        self.put(change.task, Artifact::SinceRework { commit: change.known_as.clone() }, &diff.text, count_lines(&diff))
            .await
    }

    async fn find_protected(&self, change: &TaskChange<'_>, parent: &Commit, paths: &[String]) -> Result<Vec<String>> {
        let hook = self.project.pre_commit_hook().await?;
        let change = ChangeToProtect {
            git: &self.project.git,
            config: self.config,
            check: self.config.check_for_task(change.task).ok(),
            hook: hook.as_ref(),
            from: parent,
            to: change.commit,
        };
        let descriptions = change.find_protected(paths).await?.into_iter().take(limits::MAX_SUMMARY_NAMES);
        Ok(descriptions.map(|description| truncate_to_json_bytes(&description, MAX_NAME_BYTES)).collect())
    }

    async fn put(&self, task: &Task, artifact: Artifact, text: &str, summary: DiffSummary) -> Result<()> {
        Ok(store_diff(self.client, &task.id, artifact, text, summary, self.secrets).await?)
    }
}
