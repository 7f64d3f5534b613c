//! Brings the ledger's view of a stack up to date for a command of the Chief's, without running any check.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, StackId,
    delegation::{Board, OpenStack},
};
use crewbus_repo::Project;

use crate::stack::{Stack, convert_old_branch, read_board, record_landings};

/// Reads the repository's board. If a release without stacks has left work, that first becomes the stack of the
/// project's base branch.
pub async fn read_converted_board(client: &Client, project: &Project) -> Result<Board> {
    let repository = project.repository().await?;
    let board = read_board(client, &repository).await?;
    let primary = board.stacks.iter().find(|stack| stack.is_primary);
    let has_old_branch = primary.map_or(board.head.is_some(), |stack| stack.old_branch.is_some());
    if !has_old_branch || !client.me().is_chief() {
        return Ok(board);
    }

    let id = match primary {
        Some(stack) => stack.id.clone(),
        None => project.clone().for_crew(None).await?.stack_id().await?,
    };
    let project = project.on_branch(&id.base);
    client.call(&OpenStack { stack: id.clone(), repository_name: project.repository_name(), is_primary: true }).await?;
    let stack = Stack::read(client, &id).await?;
    unless_overtaken(convert_old_branch(client, &project, stack, &project.base_commit().await?).await)?;
    read_board(client, &repository).await
}

/// Reads a stack, after recording the tasks that have landed on its branch. `project` has that branch as its base.
pub async fn read_refreshed_stack(client: &Client, project: &Project, id: &StackId) -> Result<Stack> {
    loop {
        let stack = Stack::read(client, id).await?;
        let Some(tip) = project.read_branch(&id.base).await?.filter(|_| client.me().is_chief()) else {
            return Ok(stack);
        };
        let config = project.config_at(&tip.commit).await?;
        if let Some(stack) = unless_overtaken(record_landings(client, project, stack, &tip.commit, &config).await)? {
            return Ok(stack);
        }
    }
}

/// Returns `None` if a judge has changed the stack first.
fn unless_overtaken(result: Result<Stack>) -> Result<Option<Stack>> {
    match result {
        Err(error) if error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.code == Code::StaleFence) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
