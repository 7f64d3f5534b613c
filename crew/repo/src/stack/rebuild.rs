//! Replays tasks: applies each one's change to a new commit, and makes a new version of its commit there.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_protocol::{
    TaskId,
    delegation::{ReplayedTask, ReturnedTask},
    shorten,
    task::Commit,
};

use super::{lines::LineChanges, task_commit::TaskCommit};
use crate::{
    config::Config,
    git::{Applied, CommitDraft, FileChange, Git},
    screening::list_paths,
};

/// This many paths fit on one command line.
const MAX_PATHS_PER_COMMAND: usize = 200;
const MAX_GIT_OUTPUT_CHARS: usize = 4_000;

/// A replay that is under way. Give it the stack's tasks from the bottom up.
pub struct Rebuild<'a> {
    git: &'a Git,
    config: &'a Config,
    /// Whether to make every commit anew, with the user's signature.
    signs: bool,
    pub head: Commit,
    pub kept: Vec<Rebuilt<'a>>,
    /// The tasks that cannot stay, each with the reason.
    pub returned: Vec<ReturnedTask>,
    /// Those tasks, and the ones that have been left out.
    gone: BTreeSet<TaskId>,
}

/// A task with its new commit.
pub struct Rebuilt<'a> {
    pub task: &'a TaskCommit,
    pub commit: Commit,
}

impl Rebuilt<'_> {
    /// Whether this very commit has passed a check already.
    pub fn is_checked(&self) -> bool {
        self.task.entry.is_checked && self.task.entry.commit == self.commit
    }
}

impl<'a> Rebuild<'a> {
    pub fn new(git: &'a Git, config: &'a Config, onto: &Commit) -> Self {
        Self {
            git,
            config,
            signs: false,
            head: onto.clone(),
            kept: Vec::new(),
            returned: Vec::new(),
            gone: BTreeSet::new(),
        }
    }

    pub(crate) fn with_signatures(self, signs: bool) -> Self {
        Self { signs, ..self }
    }

    /// Skips a task. Whatever comes after it is returned.
    pub fn leave_out(&mut self, task: &TaskCommit) {
        self.gone.insert(task.entry.id.clone());
    }

    /// Skips a task, and lists it as returned.
    pub fn send_back(&mut self, task: &TaskCommit, reason: String) {
        self.leave_out(task);
        self.returned.push(ReturnedTask { id: task.entry.id.clone(), reason });
    }

    /// Puts the task on top. It is returned instead if it is built on one that is gone, or if it does not apply.
    pub async fn push(&mut self, task: &'a TaskCommit) -> Result<()> {
        if let Some(needed) = task.entry.after.iter().find(|id| self.gone.contains(id)) {
            self.send_back(task, format!("it comes after {needed}, which has left the stack"));
            return Ok(());
        }
        let Some((stored, change)) = task.stored.as_ref().zip(task.change()) else {
            self.send_back(task, "its commit is no longer in the repository".to_owned());
            return Ok(());
        };
        if change.since == [self.head.clone()] && !self.signs {
            self.keep(task, stored.id.clone());
            return Ok(());
        }

        let tree = match self.git.apply(&change, &self.head, |path| self.config.conflict_winner(path)).await? {
            Applied::Clean(tree) => tree,
            Applied::Conflicted(conflict) => {
                let git_output = shorten(&conflict.git_message, MAX_GIT_OUTPUT_CHARS);
                self.send_back(task, format!("it no longer applies to {}\n{git_output}", list_paths(&conflict.paths)));
                return Ok(());
            }
        };
        let parents = [&self.head];
        let draft = CommitDraft { is_signed: self.signs, ..CommitDraft::version_of(stored, &tree, &parents) };
        let commit = self.git.write_commit(&draft).await?;
        self.keep(task, commit);
        Ok(())
    }

    fn keep(&mut self, task: &'a TaskCommit, commit: Commit) {
        self.head = commit.clone();
        self.kept.push(Rebuilt { task, commit });
    }

    /// Gives the top task another commit, as when its generated files have been rebuilt.
    pub fn replace_top(&mut self, commit: Commit) {
        let top = self.kept.last_mut().expect("only a task's commit is replaced");
        top.commit = commit.clone();
        self.head = commit;
    }

    /// The kept tasks for the ledger, each with whether its patch has changed.
    pub async fn describe(&self) -> Result<Vec<ReplayedTask>> {
        let new_commits =
            self.kept.iter().filter(|kept| kept.commit != kept.task.entry.commit).map(|kept| &kept.commit);
        let new_commits: Vec<&Commit> = new_commits.collect();
        let changes =
            if new_commits.is_empty() { Default::default() } else { self.git.changes_of_commits(new_commits).await? };

        let mut replayed = Vec::new();
        for kept in &self.kept {
            let is_changed = match changes.get(&kept.commit) {
                Some(new_changes) => self.has_other_patch(kept, new_changes).await?,
                None => false,
            };
            let id = kept.task.entry.id.clone();
            replayed.push(ReplayedTask { id, commit: kept.commit.clone(), is_changed, is_checked: kept.is_checked() });
        }
        Ok(replayed)
    }

    /// A patch is the same if it adds and removes the same lines in the same files, wherever they now are in them.
    /// Generated files do not count. A patch that is too large to compare counts as changed.
    async fn has_other_patch(&self, kept: &Rebuilt<'_>, new_changes: &[FileChange]) -> Result<bool> {
        let is_written = |change: &&FileChange| !self.config.is_generated(&change.path);
        let old: Vec<&FileChange> = kept.task.changes.iter().filter(is_written).collect();
        let new: Vec<&FileChange> = new_changes.iter().filter(is_written).collect();
        if !old.iter().map(|change| &change.path).eq(new.iter().map(|change| &change.path)) {
            return Ok(true);
        }

        let differing = old.iter().zip(&new).filter(|(old, new)| old != new);
        let paths: Vec<&str> = differing.map(|(old, _)| old.path.as_str()).collect();
        for group in paths.chunks(MAX_PATHS_PER_COMMAND) {
            let lines_of =
                async |commit: &Commit| LineChanges::between(self.git, &format!("{commit}^1"), commit, group).await;
            let before = lines_of(&kept.task.entry.commit).await?;
            if before.is_none() || before != lines_of(&kept.commit).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
