//! Work whose author says that it is not finished, or ends with a question, is not merged until someone approves it.
//!
//! The bus reads the author's words as they are submitted, since an isolated judge is not shown them.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_protocol::verification::Concern;
use crewbus_queue::Finding;

use super::{Gate, Submitted};

pub struct AuthorHasFinished;

#[async_trait(?Send)]
impl Gate for AuthorHasFinished {
    async fn before_merge(&self, submitted: &Submitted<'_>) -> Result<Option<Finding>> {
        let submission = submitted.submission;
        let is_doubted = submission.held_for.contains(&Concern::Unfinished) && !submitted.is_approved();
        Ok(submission.needs_review.as_ref().filter(|_| is_doubted).map(Finding::referred))
    }
}
