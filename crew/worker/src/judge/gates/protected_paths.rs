//! Only the Chief may pass a change to a protected path. Those include the settings and the scripts that checks run.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_queue::Finding;

use super::{Gate, Merged, Submitted};

const MAX_LISTED_PATHS: usize = 20;

pub struct ProtectedPathsAreUnchanged;

#[async_trait(?Send)]
impl Gate for ProtectedPathsAreUnchanged {
    async fn after_merge(&self, submitted: &Submitted<'_>, merged: &Merged<'_>) -> Result<Option<Finding>> {
        if submitted.is_allowed_by_chief() {
            return Ok(None);
        }
        let change = submitted.change_to_protect(merged.base, merged.commit);
        let protected = change.find_protected(merged.changed_paths).await?;
        let Some((first, others)) = protected.split_first() else { return Ok(None) };

        let mut reason = format!("it changes {first}");
        for other in others.iter().take(MAX_LISTED_PATHS) {
            reason += &format!("\nIt also changes {other}.");
        }
        Ok(Some(Finding::referred_to_chief(reason)))
    }
}
