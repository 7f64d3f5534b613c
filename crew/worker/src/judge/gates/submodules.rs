//! The judge must be able to check out every submodule that a submission adds or moves.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_protocol::sanitize_line;
use crewbus_queue::Finding;

use super::{Gate, Merged, Submitted};

pub struct SubmodulesAreAvailable;

#[async_trait(?Send)]
impl Gate for SubmodulesAreAvailable {
    async fn after_merge(&self, submitted: &Submitted<'_>, merged: &Merged<'_>) -> Result<Option<Finding>> {
        let Some(submodule) = merged.slot.missing_submodule(merged.base).await? else { return Ok(None) };

        let path = sanitize_line(submodule.path.display());
        if !submodule.is_in_gitmodules {
            return Ok(Some(Finding::rejected(format!(
                "{path} is committed as a link to a repository of its own, without its files; remove {path}/.git, run \
                 `git rm --cached {path}`, and add the files"
            ))));
        }
        if submitted.is_allowed_by_chief() {
            return Ok(None);
        }
        // The submodule's server may only be unreachable, so this is not held against the author.
        let reason = format!("it points the submodule {path} at a commit that the judge cannot fetch");
        Ok(Some(Finding::referred_to_chief(reason)))
    }
}
