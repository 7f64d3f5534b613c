//! A task of a stack together with its commit, as git has it.

use anyhow::Result;
use crewbus_protocol::delegation::StackEntry;

use crate::git::{Change, FileChange, Git, StoredCommit};

#[derive(Clone)]
pub struct TaskCommit {
    pub entry: StackEntry,
    /// It is `None` if `git gc` has deleted it, which can happen only to a commit that had left the stack.
    pub(super) stored: Option<StoredCommit>,
    pub(super) changes: Vec<FileChange>,
}

impl TaskCommit {
    /// Reads the commits of these tasks, with three calls to git however many they are.
    pub async fn read_all(git: &Git, entries: &[StackEntry]) -> Result<Vec<Self>> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let existing = git.existing_commits(entries.iter().map(|entry| &entry.commit)).await?;
        let stored = git.read_commits(&existing).await?;
        let changes = git.changes_of_commits(&existing).await?;

        let read = |entry: &StackEntry| Self {
            entry: entry.clone(),
            // They were read in the order of their ids.
            stored: stored
                .binary_search_by(|commit| commit.id.cmp(&entry.commit))
                .ok()
                .map(|index| stored[index].clone()),
            changes: changes.get(&entry.commit).cloned().unwrap_or_default(),
        };
        Ok(entries.iter().map(read).collect())
    }

    pub fn message(&self) -> &str {
        self.stored.as_ref().map_or("", |stored| &stored.message)
    }

    /// Its difference from its parent.
    pub(super) fn change(&self) -> Option<Change> {
        let stored = self.stored.as_ref()?;
        Some(Change { commit: stored.id.clone(), since: vec![stored.parents.first()?.clone()] })
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().map(|change| change.path.as_str())
    }
}
