//! Ships a commit that the Chief has approved, by merging it or by running the project's `ship` command.
//!
//! That merge is the only change that crewbus ever makes to the user's own branch.

mod base_branch;
mod command;
mod included_tasks;

use anyhow::{Result, ensure};
use crewbus_protocol::task::Commit;

pub use self::included_tasks::IncludedTask;
use crate::{INTEGRATION_BRANCH, Project};

/// The message for the user once the base branch contains `commit`.
pub fn shipped_message(commit: &Commit) -> String {
    format!("Your branch now has {}.", commit.short())
}

impl Project {
    /// Ships `commit`, which must be in the history of the ledger's integration head. Returns a message for the user.
    pub async fn ship(&self, commit: &Commit, integration_head: &Commit) -> Result<String> {
        let is_checked = self.git.is_ancestor(commit, integration_head).await?;
        ensure!(is_checked, "{} is not on {INTEGRATION_BRANCH}, so no judge has checked it", commit.short());

        let config = self.committed_config().await?;
        if let Some(script) = &config.ship
            && !self.base_contains(commit).await?
        {
            return self.run_ship_command_once(&script.0, commit, config.check_timeout()).await;
        }
        self.merge_into_base(commit).await?;
        Ok(shipped_message(commit))
    }
}
