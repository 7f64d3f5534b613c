//! A submission that changes nothing is left for a person, because passing the check would prove nothing about it.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_queue::Finding;

use super::{Gate, Merged, Submitted};

pub struct NotEmpty;

#[async_trait(?Send)]
impl Gate for NotEmpty {
    async fn after_merge(&self, submitted: &Submitted<'_>, merged: &Merged<'_>) -> Result<Option<Finding>> {
        if !merged.changed_paths.is_empty() || submitted.is_approved() {
            return Ok(None);
        }
        Ok(Some(Finding::referred("it changes nothing")))
    }
}
