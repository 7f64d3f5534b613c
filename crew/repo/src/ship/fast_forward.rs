//! Moves the base branch forward, along with the user's files if it is checked out.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use crewbus_protocol::{Code, task::Commit};
use tokio::time::sleep;

use crate::{Project, base_branch::BranchTip, config, git::Git};

/// With these, `git merge` only moves the branch forward, whatever the user's settings say, and overwrites no file.
const FAST_FORWARD_OPTIONS: [&str; 6] =
    ["--ff-only", "--no-squash", "--quiet", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures"];
/// A working tree is looked at this often, and this far apart, since a commit may be under way there.
const MAX_LOOKS: usize = 20;
const LOOK_PAUSE: Duration = Duration::from_millis(50);

impl Project {
    /// Refuses if the worktree that has the base branch checked out has uncommitted changes. Untracked files are fine.
    pub async fn require_clean_worktree(&self) -> Result<()> {
        let Some(worktree) = self.git.worktree_of(&self.base_tip().await?.reference).await? else { return Ok(()) };

        // A merge does not update a submodule's files, so one that an earlier `ship` moved would look changed.
        let args = [
            "--no-optional-locks",
            "status",
            "--porcelain",
            "--no-renames",
            "--untracked-files=no",
            "--ignore-submodules=all",
        ];
        let mut path = String::new();
        for _ in 0..MAX_LOOKS {
            let changes = Git::at(&worktree).list(&args, &[]).await?;
            let Some(first_change) = changes.first() else { return Ok(()) };
            // An entry is two letters of status, a space and the path.
            path = first_change[3..].to_owned();
            sleep(LOOK_PAUSE).await;
        }
        let problem = format!("your working tree has uncommitted changes, as in {path}; commit or stash them first");
        Err(Code::Forbidden.because(problem).into())
    }

    /// Moves the branch from `tip` to `new_tip`. An edit of the user's that is in the way leaves both the branch and
    /// their files as they were.
    pub(super) async fn fast_forward(&self, tip: &BranchTip, new_tip: &Commit) -> Result<()> {
        let reference = &tip.reference;
        let Some(name) = reference.strip_prefix("refs/heads/") else {
            bail!("{reference} is not a local branch, so it needs a `ship` command in {}", config::PATH);
        };
        ensure!(!self.is_being_rebased(reference), "{name} is being rebased; finish that first");

        let format = "--format=%(objectname) %(worktreepath)";
        let listing = self.git.run(&["for-each-ref", format, reference]).await?;
        let (commit, worktree) = listing.split_once(' ').unwrap_or_default();
        // `git merge` would also move forward from an earlier commit, and so bring back what the user has just reset.
        ensure!(commit == tip.commit.as_str(), "{name} has just moved");

        if worktree.is_empty() {
            self.git.run(&["update-ref", "-m", "crewbus ship", reference, new_tip.as_str(), commit]).await?;
        } else {
            let args = [&["merge"], &FAST_FORWARD_OPTIONS[..], &[new_tip.as_str()]].concat();
            Git::at(worktree.as_ref()).with_env("GIT_REFLOG_ACTION", "crewbus ship").run(&args).await?;
        }
        Ok(())
    }

    /// Whether a fast-forward has failed only because the user's own git was at work at that moment.
    pub(super) async fn was_overtaken(&self, tip: &BranchTip, error: &anyhow::Error) -> Result<bool> {
        Ok(error.to_string().contains(".lock'") || self.base_commit().await? != tip.commit)
    }
}
