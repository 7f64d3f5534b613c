//! The judge passes nothing that has not been verified: by a check, by a reviewer, or by someone's approval.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_queue::Finding;

use super::{Gate, Submitted};

pub struct HasCheck;

#[async_trait(?Send)]
impl Gate for HasCheck {
    async fn before_merge(&self, submitted: &Submitted<'_>) -> Result<Option<Finding>> {
        let has_reviewer = submitted.context.reviewer.as_ref().is_some_and(|reviewer| reviewer.kind.is_some());
        if has_reviewer || submitted.is_approved() {
            return Ok(None);
        }
        match submitted.config.check_for_task(submitted.task) {
            Ok(_) => Ok(None),
            Err(reason) => Ok(Some(Finding::referred(reason))),
        }
    }
}
