//! The refs under which attempts are kept, and clearing them away.

use anyhow::Result;
use crewbus_protocol::{Fence, TaskId, sha256, subject::encode, task::Commit};

use super::{INTEGRATION, git::Git};

pub const ATTEMPTS: &str = "refs/heads/crew/task";
pub const MERGES: &str = "refs/crewbus/merges";
/// What an attempt had not committed.
pub const LEFTOVERS: &str = "refs/crewbus/leftovers";
/// The commits of a finished task that were never merged.
pub const UNMERGED: &str = "refs/crewbus/unmerged";

/// A task's id as one part of a path or a ref.
pub fn leaf(id: &TaskId) -> String {
    // A file name has 255 bytes, and encoding can triple an id.
    Some(encode(id.as_str())).filter(|name| name.len() <= 200).unwrap_or_else(|| sha256(id.as_str()))
}

pub fn of_attempt(kind: &str, id: &TaskId, fence: Fence) -> String {
    format!("{kind}/{}/{fence}", leaf(id))
}

/// An attempt commits on its own branch, so what it committed is kept however it ends.
pub fn attempt_branch(id: &TaskId, fence: Fence) -> String {
    of_attempt(ATTEMPTS, id, fence)
}

impl Git {
    /// Clears a finished task's branches and merges away. Commits that `head` lacks move to [`UNMERGED`].
    pub fn retire(&self, leaf: &str, head: Option<&Commit>) -> Result<()> {
        let [attempts, merges] = [ATTEMPTS, MERGES].map(|kind| format!("{kind}/{leaf}"));
        let listed =
            self.run(&["for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", &attempts, &merges])?;
        for mut words in listed.lines().map(|line| line.splitn(3, ' ')) {
            // A branch that is checked out is left for a later sweep.
            let (Some(name), Some(commit), Some("")) = (words.next(), words.next(), words.next()) else { continue };
            let is_merged = || {
                head.map_or(Ok(false), |head| self.succeeds(&["merge-base", "--is-ancestor", commit, head.as_str()]))
            };
            if name.starts_with(ATTEMPTS) && !is_merged()? {
                self.run(&["update-ref", &name.replacen(ATTEMPTS, UNMERGED, 1), commit])?;
            }
            self.output(&["update-ref", "-d", name])?;
        }
        Ok(())
    }

    /// Puts the integration branch at the ledger's head. `git branch` will not move one that is checked out, which
    /// keeps the user's tree as it is.
    pub fn mirror(&self, head: &Commit) -> Result<()> {
        match self.commit(&format!("refs/heads/{INTEGRATION}"))? {
            Some(tip) if tip == *head => return Ok(()),
            Some(tip) if !self.is_ancestor(&tip, head)? => self.keep_displaced(&tip)?,
            _ => {}
        }
        self.run(&["branch", "--force", "--no-track", INTEGRATION, head.as_str()]).map(drop)
    }
}
