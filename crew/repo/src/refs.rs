//! The refs under which attempts are kept, and clearing them away.

use std::time::Duration;

use anyhow::Result;
use crewbus_protocol::{Fence, TaskId, sha256, subject::encode, task::Commit};

use crate::{
    INTEGRATION, Project,
    git::{Git, parse_commit},
};

/// No git holds the lock of one ref for this long, so the lock's maker has been killed.
const STALE_LOCK: Duration = Duration::from_secs(60);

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

/// What an attempt committed is on this branch of the owner's repository once it has ended, however it ends.
pub fn attempt_branch(id: &TaskId, fence: Fence) -> String {
    of_attempt(ATTEMPTS, id, fence)
}

impl Git {
    pub async fn set_ref(&self, name: &str, commit: &Commit) -> Result<()> {
        self.run(&["update-ref", name, commit.as_str()]).await.map(drop)
    }

    /// A ref that stays does no harm, and a later sweep tries again.
    pub async fn delete_ref(&self, name: &str) {
        if let Err(error) = self.run(&["update-ref", "-d", name]).await {
            tracing::debug!("{name} stays for now: {error:#}");
        }
    }

    /// Keeps a commit that a branch is about to be moved off. Another ledger may have put it there.
    pub async fn keep_displaced(&self, branch: &str, next: &Commit) -> Result<()> {
        match self.commit(branch).await? {
            Some(tip) if !self.is_ancestor(&tip, next).await? => {
                self.set_ref(&format!("refs/crewbus/displaced/{tip}"), &tip).await
            }
            _ => Ok(()),
        }
    }

    /// Clears a finished task's branches and merges away. Commits that `head` lacks move to [`UNMERGED`].
    pub async fn retire(&self, leaf: &str, head: Option<&Commit>) -> Result<()> {
        let [attempts, merges] = [ATTEMPTS, MERGES].map(|kind| format!("{kind}/{leaf}"));
        let format = "--format=%(refname) %(objectname) %(worktreepath)";
        for line in self.run(&["for-each-ref", format, &attempts, &merges]).await?.lines() {
            // A branch that is checked out is left for a later sweep.
            let [name, commit, ""] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
            let commit = parse_commit(commit)?;
            let is_kept = match head {
                _ if !name.starts_with(ATTEMPTS) => false,
                Some(head) => !self.is_ancestor(&commit, head).await?,
                None => true,
            };
            if is_kept {
                self.set_ref(&name.replacen(ATTEMPTS, UNMERGED, 1), &commit).await?;
            }
            self.delete_ref(name).await;
        }
        Ok(())
    }
}

impl Project {
    /// Frees one of our own refs from the lock of a git that was killed.
    pub(crate) fn remove_stale_lock(&self, name: &str) -> Result<()> {
        let lock = self.common.join(format!("{name}.lock"));
        let made = lock.metadata().and_then(|lock| lock.modified());
        if made.is_ok_and(|made| made.elapsed().is_ok_and(|age| age > STALE_LOCK)) {
            std::fs::remove_file(lock)?;
        }
        Ok(())
    }

    /// Puts the integration branch at the ledger's head. `git branch` will not move one that is checked out, which
    /// keeps the user's tree as it is.
    pub async fn mirror(&self, head: &Commit) -> Result<()> {
        let branch = format!("refs/heads/{INTEGRATION}");
        if self.git.commit(&branch).await?.as_ref() == Some(head) {
            return Ok(());
        }
        self.remove_stale_lock(&branch)?;
        self.git.keep_displaced(&branch, head).await?;
        self.git.run(&["branch", "--force", "--no-track", INTEGRATION, head.as_str()]).await.map(drop)
    }
}
