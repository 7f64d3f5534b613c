//! Only the Chief may pass a change to a protected path. Those include the settings and the scripts that checks run.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_queue::Finding;
use crewbus_repo::protected_paths::find_protected_change;

use super::{Gate, Merged, Submitted};

pub struct ProtectedPathsAreUnchanged;

#[async_trait(?Send)]
impl Gate for ProtectedPathsAreUnchanged {
    async fn after_merge(&self, submitted: &Submitted<'_>, merged: &Merged<'_>) -> Result<Option<Finding>> {
        if submitted.is_allowed_by_chief() {
            return Ok(None);
        }
        let config = submitted.config;
        let check = config.check_for_task(submitted.task).ok();
        let git = merged.slot.git();
        let protected_change =
            find_protected_change(git, config, check, merged.changed_paths, merged.base, merged.commit).await?;
        Ok(protected_change.map(|description| Finding::referred_to_chief(format!("it changes {description}"))))
    }
}
