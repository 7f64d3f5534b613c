//! Saves an attempt's work from a slot into the user's repository, however the attempt ends.

use anyhow::{Context, Result};
use crewbus_protocol::task::Commit;

use super::{
    Slot,
    collect::{CollectedWork, TaskRules},
    filesystem::move_aside,
    state::AttemptId,
};
use crate::{
    config_values::PathPattern,
    git::{Applied, Interrupted, Side},
    screening::Screening,
};

/// What is needed to turn a slot's final files into a task's result.
pub struct SaveRequest<'a> {
    /// The commit that the task builds on.
    pub start: &'a Commit,
    pub message: &'a str,
    /// The files that the task names. They are committed even if git ignores them.
    pub named_files: &'a [PathPattern],
    pub screening: Screening<'a>,
}

/// What became of the files of an attempt that ended normally.
#[derive(Clone)]
pub enum SavedWork {
    /// They are all in this commit, which is the tip of the attempt's branch. It is `start` itself if nothing changed.
    Committed { commit: Commit, changed_paths: Vec<String> },
    /// They cannot be submitted, and are kept as the attempt's leftovers. If the agent only has to correct them, the
    /// next attempt can start from `work`.
    Refused { reason: String, work: Option<Commit> },
}

impl Slot {
    /// Commits the final files to the attempt's branch, unless something is wrong with them, and ends the attempt.
    pub async fn save_work(&self, request: &SaveRequest<'_>) -> Result<SavedWork> {
        let attempt = self.state().attempt.context("no attempt has begun in this slot")?;
        let rules = TaskRules { named_files: request.named_files, limits: request.screening.rules };
        let work = self.collect_work(Some(&rules)).await?;
        if !work.problems.is_empty() {
            self.save_as_leftovers(&attempt, &work).await?;
            self.end_attempt()?;
            let problems: Vec<String> = work.problems.into_iter().chain(work.excess).collect();
            return Ok(SavedWork::Refused { reason: problems.join("\n"), work: None });
        }

        let commit = self.commit_on_start(&attempt, &work, request).await?;
        let changes = self.git().file_changes(request.start.as_str(), commit.as_str()).await?;
        let mut problems = Vec::from_iter(work.excess);
        let objections = request.screening.objections(self.git(), request.start, &changes).await?;
        problems.extend(objections.problems);
        if !problems.is_empty() {
            self.project.git.set_ref(&attempt.leftover_ref(), &commit).await?;
            let work = self.without_changes_to(&objections.leaking_paths, &commit, request).await?;
            if work != commit {
                self.project.git.set_ref(&attempt.branch(), &work).await?;
            }
            self.end_attempt()?;
            return Ok(SavedWork::Refused { reason: problems.join("\n"), work: Some(work) });
        }

        let commit = if changes.is_empty() { request.start.clone() } else { commit };
        self.project.git.set_ref(&attempt.branch(), &commit).await?;
        self.checkout.set_head(&commit)?;
        self.checkout.set_merge_head(None)?;
        self.end_attempt()?;
        Ok(SavedWork::Committed { commit, changed_paths: changes.into_iter().map(|change| change.path).collect() })
    }

    /// The same result, with these files as they were at the start.
    ///
    /// The next attempt's branch begins with this one's work, and a secret on a branch could be pushed by accident.
    async fn without_changes_to(&self, paths: &[String], commit: &Commit, request: &SaveRequest<'_>) -> Result<Commit> {
        if paths.is_empty() {
            return Ok(commit.clone());
        }
        let folder = tempfile::tempdir()?;
        let git = self.git().clone().with_env("GIT_INDEX_FILE", folder.path().join("index"));
        git.run(&["read-tree", commit.as_str()]).await?;
        let reset = [
            "--literal-pathspecs",
            "reset",
            "--quiet",
            "--pathspec-from-file=-",
            "--pathspec-file-nul",
            request.start.as_str(),
        ];
        git.run_with_input(&reset, paths.join("\0").as_bytes()).await?;
        git.commit_tree(&git.run(&["write-tree"]).await?, &[request.start], request.message).await
    }

    /// Commits the final files, in a commit that has `start` in its history.
    ///
    /// An agent may have amended or reset `start` away, or worked on another of the user's branches. Then only its own
    /// change is applied to `start`, and where the two conflict, its final files win.
    async fn commit_on_start(
        &self,
        attempt: &AttemptId,
        work: &CollectedWork,
        request: &SaveRequest<'_>,
    ) -> Result<Commit> {
        let git = self.git();
        let commit = self.commit_files(work, request.message).await?;
        if git.is_ancestor(request.start, &self.head()?).await? {
            return Ok(commit);
        }

        self.project.git.set_ref(&attempt.rewritten_ref(), &commit).await?;
        let own_work = self.work_beyond_users_refs(&commit, request.start).await?;
        let tree = match git.apply(&own_work.change, request.start, |_| Some(Side::Change)).await? {
            Applied::Clean(tree) => tree,
            Applied::Conflicted(_) => work.tree.clone(),
        };
        git.commit_tree(&tree, &[request.start], request.message).await
    }

    /// Ends an attempt whose work has not been saved, as when it failed or its worker was killed. If the slot has no
    /// such attempt, this does nothing.
    ///
    /// The attempt's commits go to its branch, and its other changes to its leftovers. If git cannot store them, the
    /// whole working tree is moved aside.
    pub async fn save_unfinished_attempt(&self) -> Result<()> {
        let Some(attempt) = self.state().attempt else { return Ok(()) };
        if let Err(error) = self.collect_as_leftovers(&attempt).await
            && self.checkout.tree.exists()
        {
            // A git that was killed may well succeed the next time.
            if error.is::<Interrupted>() && self.collect_as_leftovers(&attempt).await.is_ok() {
                return self.end_attempt();
            }
            self.paths.wait_until_idle().await?;
            self.remove_all_git_directories()?;
            let new_path = move_aside(&self.paths.root, &self.checkout.tree)?;
            tracing::warn!(
                "[{}] {}: git cannot store its changes, so its files are kept in {}: {error:#}",
                self.agent,
                attempt.task,
                new_path.display()
            );
        }
        self.end_attempt()
    }

    async fn collect_as_leftovers(&self, attempt: &AttemptId) -> Result<()> {
        let work = self.collect_work(None).await?;
        self.save_as_leftovers(attempt, &work).await
    }

    /// Puts the agent's own commits on the attempt's branch, and a commit of all else under its leftover ref.
    async fn save_as_leftovers(&self, attempt: &AttemptId, work: &CollectedWork) -> Result<()> {
        let git = &self.project.git;
        let has_uncommitted = self.checkout.merge_head().is_some() || self.checkout.head_tree().await? != work.tree;
        let commit = if has_uncommitted {
            self.commit_files(work, "Keep what an attempt left uncommitted").await?
        } else {
            self.head()?
        };
        if let Some(head) = &work.usable_head {
            git.set_ref(&attempt.branch(), head).await?;
        }
        if work.usable_head.as_ref() != Some(&commit) {
            git.set_ref(&attempt.leftover_ref(), &commit).await?;
        }
        Ok(())
    }

    /// Commits the final files on top of the agent's own commits, which also ends a merge that it has left unfinished.
    async fn commit_files(&self, work: &CollectedWork, message: &str) -> Result<Commit> {
        let parents: Vec<Commit> = [self.head()?].into_iter().chain(self.checkout.merge_head()).collect();
        self.git().commit_tree(&work.tree, &Vec::from_iter(&parents), message).await
    }

    /// Records that the attempt's work is saved, so that the slot may be reset.
    fn end_attempt(&self) -> Result<()> {
        self.update_state(|state| state.attempt = None)
    }
}
