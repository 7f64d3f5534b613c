//! The refs that hold the crew's work in the user's repository: their names, and their removal.
//!
//! An attempt's refs are named `PREFIX/TASK/FENCE`, with one of the prefixes below.

use std::{path::Path, time::Duration};

use anyhow::Result;
use crewbus_protocol::{Fence, TaskId, sha256, subject::encode, task::Commit};

use crate::git::{Git, parse_commit};

/// The branch of each attempt.
pub const ATTEMPT_REFS: &str = "refs/heads/crew/task";
/// The merges that the judge has made of an attempt.
pub const MERGE_REFS: &str = "refs/crewbus/merges";
/// An attempt's leftovers: what it left uncommitted, in a stash or on another branch.
pub const LEFTOVER_REFS: &str = "refs/crewbus/leftovers";
/// The commits of a finished task that were never merged.
pub const UNMERGED_REFS: &str = "refs/crewbus/unmerged";
/// The earlier tips of branches that we have moved by force. These refs are named after their commits.
const DISPLACED_REFS: &str = "refs/crewbus/displaced";

/// A file name can have 255 bytes, and encoding can triple the length of an id.
const MAX_ENCODED_ID_BYTES: usize = 200;
/// Git never holds the lock of one ref for this long, so an older lock is from a git that was killed.
const STALE_LOCK_AGE: Duration = Duration::from_secs(60);

/// A task's id in a form that is safe as one part of a path or a ref: percent-encoded, or hashed if that is too long.
pub fn encode_task_id(id: &TaskId) -> String {
    let encoded = encode(id.as_str());
    if encoded.len() <= MAX_ENCODED_ID_BYTES { encoded } else { sha256(id.as_str()) }
}

/// The name of an attempt's ref under one of the prefixes.
pub fn attempt_ref(prefix: &str, id: &TaskId, fence: Fence) -> String {
    format!("{prefix}/{}/{fence}", encode_task_id(id))
}

/// The branch that has an attempt's commits once the attempt has ended, however it ended.
pub fn attempt_branch(id: &TaskId, fence: Fence) -> String {
    attempt_ref(ATTEMPT_REFS, id, fence)
}

/// Removes the lock that a killed git has left on one of our own refs.
pub(crate) fn remove_stale_lock(git_dir: &Path, ref_name: &str) -> Result<()> {
    let lock = git_dir.join(format!("{ref_name}.lock"));
    if let Ok(locked_at) = lock.metadata().and_then(|metadata| metadata.modified())
        && locked_at.elapsed().is_ok_and(|age| age > STALE_LOCK_AGE)
    {
        std::fs::remove_file(lock)?;
    }
    Ok(())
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

    /// Deletes the attempt branches and the merge refs of a finished task.
    ///
    /// A branch with commits that `integration_head` lacks is moved to [`UNMERGED_REFS`].
    pub async fn remove_task_refs(&self, encoded_task_id: &str, integration_head: Option<&Commit>) -> Result<()> {
        let attempt_refs = format!("{ATTEMPT_REFS}/{encoded_task_id}");
        let merge_refs = format!("{MERGE_REFS}/{encoded_task_id}");
        let format = "--format=%(refname) %(objectname) %(worktreepath)";
        let listing = self.run(&["for-each-ref", format, &attempt_refs, &merge_refs]).await?;

        for line in listing.lines() {
            let fields: Vec<_> = line.splitn(3, ' ').collect();
            let [name, commit, worktree] = fields[..] else { continue };
            // A branch that is checked out is left for a later sweep.
            if !worktree.is_empty() {
                continue;
            }

            let commit = parse_commit(commit)?;
            if name.starts_with(ATTEMPT_REFS) {
                let is_merged = match integration_head {
                    Some(head) => self.is_ancestor(&commit, head).await?,
                    None => false,
                };
                if !is_merged {
                    self.set_ref(&name.replacen(ATTEMPT_REFS, UNMERGED_REFS, 1), &commit).await?;
                }
            }
            self.delete_ref(name).await;
        }
        Ok(())
    }
}
