//! Tells the bus which of a stack's tasks the owner's branch has gained or lost.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{delegation::ReportLanded, task::Commit};
use crewbus_repo::{
    Project,
    config::Config,
    stack::{Landings, TaskCommit},
};

use super::Stack;
use crate::session::call_with_retries;

/// Compares the stack with `tip`, the owner's branch as it is now. Returns the stack without the tasks that have landed.
pub async fn record_landings(
    client: &Client,
    project: &Project,
    stack: Stack,
    tip: &Commit,
    config: &Config,
) -> Result<Stack> {
    let Stack { summary, tasks } = &stack;
    let Some((base_commit, head)) = summary.base_commit.as_ref().zip(summary.head.as_ref()) else { return Ok(stack) };
    if base_commit == tip && !summary.is_stale && !summary.is_in_doubt {
        return Ok(stack);
    }

    let git = &project.git.clone().with_author(client.me());
    let mut landings = Landings::default();
    if !tasks.is_empty() {
        project.require_head(head).await?;
        landings = Landings::of_stack(git, config, &TaskCommit::read_all(git, tasks).await?, base_commit, tip).await?;
    }
    let shipped = Stack::read_list(client, &summary.id, true).await?.tasks;
    landings.add_rewritten(git, config, &shipped, tip).await?;

    let Landings { landed, doubtful, lost } = landings;
    if landed.is_empty() && doubtful.is_empty() && lost.is_empty() && !summary.is_in_doubt {
        return Ok(stack);
    }
    let report = ReportLanded { stack: summary.id.clone(), revision: summary.revision, landed, doubtful, lost };
    call_with_retries(client, &report).await?;
    Stack::read(client, &summary.id).await
}
