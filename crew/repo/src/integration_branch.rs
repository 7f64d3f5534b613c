//! The integration branch, on which checked work collects until it is shipped.
//!
//! The ledger records the integration head, and the branch in git follows it.

use anyhow::{Context, Result};
use crewbus_protocol::task::Commit;

use crate::{INTEGRATION_BRANCH, Project, refs};

fn integration_ref() -> String {
    format!("refs/heads/{INTEGRATION_BRANCH}")
}

impl Project {
    /// The commit that the branch is at in git, or `None` if there is no such branch yet.
    pub(crate) async fn integration_tip(&self) -> Result<Option<Commit>> {
        self.git.resolve_commit(&integration_ref()).await
    }

    /// The commit from which new work starts: the integration head, or `base` once that contains all of it.
    ///
    /// If the ledger has no head yet, the branch that an earlier ledger left is used as the head.
    pub async fn start_commit(&self, ledger_head: Option<&Commit>, base: &Commit) -> Result<Commit> {
        let head = match ledger_head {
            Some(head) => Some(head.clone()),
            None => self.integration_tip().await?,
        };
        let Some(head) = head else { return Ok(base.clone()) };

        let is_shipped =
            self.git.is_ancestor(&head, base).await.context(
                "the integration head is not in this repository; workers and judges must share one repository",
            )?;
        Ok(if is_shipped { base.clone() } else { head })
    }

    /// Moves the branch to the head that the ledger records.
    ///
    /// This fails while the branch is checked out. `git branch` refuses to move it then, which keeps the user's working
    /// tree as it is.
    pub async fn update_integration_branch(&self, ledger_head: &Commit) -> Result<()> {
        if self.integration_tip().await?.as_ref() == Some(ledger_head) {
            return Ok(());
        }
        let branch = integration_ref();
        refs::remove_stale_lock(&self.common_dir, &branch)?;
        self.git.save_displaced_tip(&branch, ledger_head).await?;
        self.git.run(&["branch", "--force", "--no-track", INTEGRATION_BRANCH, ledger_head.as_str()]).await?;
        Ok(())
    }
}
