//! Applies a change in a slot, and commits its generated files, using the private git directory.

use std::path::Path;

use anyhow::Result;
use crewbus_protocol::task::Commit;

use super::Slot;
use crate::{
    config::Config,
    git::{Applied, Change, CommitDraft, Conflict, Interrupted},
};

impl Slot {
    /// Works out the files that the commit which is checked out has with the change applied. It changes no file.
    pub async fn apply(&self, change: &Change, config: &Config) -> Result<Applied> {
        self.remove_agent_git_directories()?;
        let head = self.head()?;
        let apply = || self.git().apply(change, &head, |path| config.conflict_winner(path));
        match apply().await {
            // The cause may be files that are still on the server. Any other error comes up again.
            Err(error) if !error.is::<Interrupted>() => {
                for commit in change.since.iter().chain([&change.commit]) {
                    self.checkout.fetch_missing(commit).await;
                }
                apply().await
            }
            applied => applied,
        }
    }

    /// Applies a change as one commit with this message, and checks that out. Returns the conflict if there is one.
    pub(super) async fn commit_change(
        &self,
        change: &Change,
        message: &str,
        config: &Config,
    ) -> Result<Option<Conflict>> {
        let tree = match self.apply(change, config).await? {
            Applied::Clean(tree) => tree,
            Applied::Conflicted(conflict) => return Ok(Some(conflict)),
        };
        let commit = self.git().commit_tree(&tree, &[&self.head()?], message).await?;
        self.move_to(&commit).await?;
        Ok(None)
    }

    /// Checks out another commit in a slot in which nothing has run since its reset.
    pub async fn move_to(&self, commit: &Commit) -> Result<()> {
        if self.checkout.check_out(commit.as_str()).await.is_err() {
            self.fetch_missing(commit).await;
            self.checkout.check_out(commit.as_str()).await?;
        }
        self.checkout.set_head(commit)
    }

    /// Downloads the files of a commit that a partial clone or Git LFS has left on the server.
    pub async fn fetch_missing(&self, commit: &Commit) {
        self.checkout.fetch_missing(commit).await;
    }

    /// Adds the changes that generators have made to the generated files to the commit that is checked out. Returns the
    /// amended commit.
    pub async fn amend_generated(&self, config: &Config) -> Result<Commit> {
        self.remove_agent_git_directories()?;
        let head = self.head()?;

        let changes = self.checkout.changes(&self.never_committed_paths_in(Path::new(""))).await?;
        let mut rebuilt: Vec<_> = changes.tracked.into_iter().chain(changes.untracked).collect();
        rebuilt.retain(|path| config.is_generated(&path.to_string_lossy()));
        if rebuilt.is_empty() {
            return Ok(head);
        }

        self.checkout.stage(rebuilt).await?;
        let tree = self.git().run(&["write-tree"]).await?;
        let original = self.git().read_commit(&head).await?;
        let commit = self
            .git()
            .write_commit(&CommitDraft::version_of(&original, &tree, &Vec::from_iter(&original.parents)))
            .await?;
        self.checkout.set_head(&commit)?;
        Ok(commit)
    }
}
