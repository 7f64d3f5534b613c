//! The refs that hold the crew's work in the user's repository: their names, and their removal.
//!
//! An attempt's refs are named `PREFIX/TASK/FENCE`, with one of the prefixes below.

use std::collections::BTreeMap;

use anyhow::Result;
use crewbus_protocol::{Fence, TaskId, sha256, subject::encode, task::Commit};

use crate::git::Git;

/// The branch of each attempt.
pub const ATTEMPT_REFS: &str = "refs/heads/crew/task";
/// The commit that each attempt started from. What that holds is not the attempt's work.
pub const START_REFS: &str = "refs/crewbus/starts";
/// An attempt's leftovers: what it left uncommitted, in a stash or on another branch.
pub const LEFTOVER_REFS: &str = "refs/crewbus/leftovers";
/// The commits of a finished task's attempts, other than the one commit that went on the stack.
pub const UNMERGED_REFS: &str = "refs/crewbus/unmerged";
/// The earlier tips of branches that we have moved by force. These refs are named after their commits.
pub(crate) const DISPLACED_REFS: &str = "refs/crewbus/displaced";

/// A file name can have 255 bytes, and encoding can triple the length of an id.
const MAX_ENCODED_ID_BYTES: usize = 200;

/// A task's id in a form that is safe as one part of a path or a ref: percent-encoded, or hashed if that is too long.
pub fn encode_task_id(id: &TaskId) -> String {
    encode_name(id.as_str())
}

pub(crate) fn encode_name(name: &str) -> String {
    let encoded = encode(name);
    if encoded.len() <= MAX_ENCODED_ID_BYTES { encoded } else { sha256(name) }
}

/// The name of an attempt's ref under one of the prefixes.
pub fn attempt_ref(prefix: &str, id: &TaskId, fence: Fence) -> String {
    format!("{prefix}/{}/{fence}", encode_task_id(id))
}

/// The branch that has an attempt's commits once the attempt has ended, however it ended.
pub fn attempt_branch(id: &TaskId, fence: Fence) -> String {
    attempt_ref(ATTEMPT_REFS, id, fence)
}

impl Git {
    /// Saves the tip of a branch under another ref, if moving the branch to `new_tip` would lose it.
    ///
    /// That happens when a bus with another ledger has used the same branch name.
    pub(crate) async fn save_displaced_tip(&self, branch: &str, new_tip: &Commit) -> Result<()> {
        if let Some(tip) = self.resolve_commit(branch).await?
            && !self.is_ancestor(&tip, new_tip).await?
        {
            self.set_ref(&format!("{DISPLACED_REFS}/{tip}"), &tip).await?;
        }
        Ok(())
    }

    /// Deletes the refs of a finished task's attempts, and moves their branches to [`UNMERGED_REFS`].
    ///
    /// A branch is simply deleted if it has no commit, or if its only commit is `passed`, whose change is on the stack.
    pub async fn remove_task_refs(&self, encoded_task_id: &str, passed: Option<&Commit>) -> Result<()> {
        let attempt_refs = format!("{ATTEMPT_REFS}/{encoded_task_id}");
        let start_refs = format!("{START_REFS}/{encoded_task_id}");
        let format = "--format=%(refname)%00%(objectname)%00%(parent)%00%(worktreepath)";
        let listing = self.run(&["for-each-ref", format, &attempt_refs, &start_refs]).await?;
        let entries: Vec<Vec<&str>> = listing.lines().map(|line| line.split('\0').collect()).collect();
        let commits: BTreeMap<&str, &str> = entries.iter().map(|fields| (fields[0], fields[1])).collect();

        let mut commands = Vec::new();
        for fields in &entries {
            let [name, commit, parents, worktree] = fields[..] else { continue };
            // A branch that is checked out is left for a later sweep.
            if !worktree.is_empty() {
                continue;
            }
            if let Some(attempt) = name.strip_prefix(ATTEMPT_REFS) {
                let start = commits.get(format!("{START_REFS}{attempt}").as_str()).copied();
                let is_on_stack = start == Some(parents) && passed.is_some_and(|passed| passed.as_str() == commit);
                if !is_on_stack && start != Some(commit) {
                    commands.push(format!("update {UNMERGED_REFS}{attempt} {commit}"));
                }
            }
            commands.push(format!("delete {name} {commit}"));
        }

        if let Err(error) = self.run_with_lines(&["update-ref", "--stdin"], commands).await {
            // The refs do no harm, and the judge's next sweep tries again.
            tracing::debug!("cannot delete the refs of {encoded_task_id} yet: {error:#}");
        }
        Ok(())
    }
}
