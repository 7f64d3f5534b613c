//! A submission must not hold the owner's copied files, conflict markers, secrets, or a mass of build output.
//!
//! A worker has looked for these already, but an agent may also submit a commit by itself.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_queue::Finding;

use super::{Gate, Merged, Submitted};

pub struct ResultIsClean;

#[async_trait(?Send)]
impl Gate for ResultIsClean {
    async fn after_merge(&self, submitted: &Submitted<'_>, merged: &Merged<'_>) -> Result<Option<Finding>> {
        if submitted.is_chiefs_revert() {
            return Ok(None);
        }
        let problems = submitted.screening.objections(merged.slot.git(), merged.base, merged.changes).await?.problems;
        Ok((!problems.is_empty()).then(|| Finding::rejected(problems.join("\n"))))
    }
}
