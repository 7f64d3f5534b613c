//! Saves what an attempt of a release without slots has left uncommitted. Such an attempt ran in a git worktree, in
//! `worktrees/` in the home. Its commits are on the attempt's branch already.

use anyhow::Result;
use crewbus_local::home::Home;
use crewbus_protocol::Name;

use super::state::AttemptId;
use crate::{Project, git::Git};

impl Project {
    pub(super) async fn save_old_worktree(&self, attempt: &AttemptId, agent: &Name) -> Result<()> {
        let Ok(old_worktrees) = Home::find()?.join("worktrees").canonicalize() else { return Ok(()) };
        let worktree = self.git.worktree_of(&attempt.branch()).await?;
        let Some(worktree) = worktree.filter(|path| path.starts_with(&old_worktrees) && path.is_dir()) else {
            return Ok(());
        };

        let folder = tempfile::tempdir()?;
        let git = Git::at(&worktree).with_author(agent).with_env("GIT_INDEX_FILE", folder.path().join("index"));
        let head = git.head().await?;
        git.run(&["read-tree", head.as_str()]).await?;
        git.run(&["add", "--all"]).await?;
        let tree = git.run(&["write-tree"]).await?;
        if !git.file_changes(head.as_str(), &tree).await?.is_empty() {
            let commit = git.commit_tree(&tree, &[&head], "Keep what an attempt left uncommitted").await?;
            self.git.set_ref(&attempt.leftover_ref(), &commit).await?;
        }
        Ok(())
    }
}
