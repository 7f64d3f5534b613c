//! A slot's `state.json`, which holds what the next process to use the slot has to know.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_local::files::write_private;
use crewbus_protocol::{Fence, TaskId, task::Commit};
use serde::{Deserialize, Serialize};

use crate::refs::{self, LEFTOVER_REFS, START_REFS, UNMERGED_REFS};

pub const STATE_FILE: &str = "state.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlotState {
    /// The attempt whose work is in the working tree and has not been saved yet.
    pub attempt: Option<AttemptId>,
    /// The submodules as they were given to the last command. Each comes before those nested in it.
    pub submodules: Vec<Submodule>,
    pub setup: Option<SetupRecord>,
    /// Whether `task take` has made the working tree an ordinary worktree of the user's repository.
    #[serde(rename = "is_owners")]
    pub is_user_worktree: bool,
}

impl SlotState {
    /// Reads the state of the slot in the folder `root`. A missing or damaged file gives the state of a new slot.
    pub fn read(root: &Path) -> Self {
        let Ok(bytes) = fs::read(root.join(STATE_FILE)) else { return Self::default() };
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn write(&self, root: &Path) -> Result<()> {
        write_private(&root.join(STATE_FILE), &serde_json::to_string(self)?)
    }
}

/// Identifies one attempt at a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptId {
    pub task: TaskId,
    pub fence: Fence,
}

impl AttemptId {
    pub fn new(task: &TaskId, fence: Fence) -> Self {
        Self { task: task.clone(), fence }
    }

    /// The full name of the attempt's branch.
    pub fn branch(&self) -> String {
        refs::attempt_branch(&self.task, self.fence)
    }

    /// The ref for the commit that the attempt started from.
    pub fn start_ref(&self) -> String {
        refs::attempt_ref(START_REFS, &self.task, self.fence)
    }

    /// The ref for the agent's own commits, if they are not in the history of the attempt's branch.
    pub fn rewritten_ref(&self) -> String {
        format!("{}-rewritten", refs::attempt_ref(UNMERGED_REFS, &self.task, self.fence))
    }

    /// The ref for what the attempt left uncommitted. Its stashes and side branches add a suffix to this name.
    pub fn leftover_ref(&self) -> String {
        refs::attempt_ref(LEFTOVER_REFS, &self.task, self.fence)
    }
}

/// A submodule in a slot. Its paths are from the top of the slot's working tree.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Submodule {
    pub name: String,
    pub path: PathBuf,
    /// The path of the repository that contains it. That is empty for the project itself.
    pub parent: PathBuf,
    pub commit: Commit,
    /// The git directory that has its objects. Without one, its folder is left empty.
    pub source: Option<PathBuf>,
    /// Whether `.gitmodules` lists it. If not, someone has committed a repository that was inside their working tree.
    #[serde(rename = "is_listed")]
    pub is_in_gitmodules: bool,
    pub(super) url: Option<String>,
}

/// What a successful `setup` left in the working tree. The paths are from the top of that.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SetupRecord {
    /// A hash of its inputs. `setup` runs again when that changes.
    pub digest: String,
    /// Files and folders that git ignores.
    pub ignored: BTreeSet<PathBuf>,
    /// Files copied from the user, and folders of dependencies. They are never committed, even if git does not ignore
    /// them.
    #[serde(rename = "private")]
    pub never_committed: BTreeSet<PathBuf>,
    /// Other files that git does not ignore. They are committed only if a task changes them.
    #[serde(rename = "loose")]
    pub unignored: BTreeSet<PathBuf>,
    /// Every file that was copied from the user, including those inside a folder of `ignored`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub copies: BTreeSet<PathBuf>,
    /// It is recorded only for a `setup` that has run before a check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<SetupOrigin>,
}

/// The code that a `setup` has run on.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SetupOrigin {
    /// The commit, for as long as it is a submission that has not passed. Its code may have changed the dependencies.
    pub unverified_commit: Option<Commit>,
    /// The tracked files that it has read, other than lockfiles. It may have copied or compiled them.
    pub sources: BTreeSet<String>,
    /// A hash of those files as they were then.
    pub sources_digest: String,
}

impl SetupRecord {
    pub fn all_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.ignored.iter().chain(&self.never_committed).chain(&self.unignored)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_state_keeps_its_stored_form() {
        let stored = json!({
            "attempt": { "task": "t-1", "fence": 7 },
            "submodules": [{
                "name": "lib",
                "path": "lib",
                "parent": "",
                "commit": "a".repeat(40),
                "source": "/repo/.git/modules/lib",
                "is_listed": true,
                "url": null,
            }],
            "setup": { "digest": "abc", "ignored": ["target"], "private": [".env"], "loose": ["out.txt"] },
            "is_owners": true,
        });
        let state: SlotState = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_string(&state).unwrap(), stored.to_string());
    }
}
