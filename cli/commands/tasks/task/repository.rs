//! Finds the repository of a task, for the subcommands that use git.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    delegation::{StackSummary, WatchBoard},
    task::{Commit, Task},
};
use crewbus_repo::Project;

/// The project that the command runs in, with the task's branch as its base.
pub struct TaskProject {
    pub project: Project,
    /// The head of the task's stack, if the task is built on that.
    pub head: Option<Commit>,
}

/// It is refused if the task belongs to another repository.
pub async fn project_of(task: &Task, client: &Client) -> Result<TaskProject> {
    let project = Project::require_current().await?.as_users_worktree();
    let repository = project.repository().await?;
    if task.repository.as_ref().is_some_and(|own| *own != repository) {
        return Err(Refusal::invalid("id", format!("{} belongs to another repository; run this there", task.id)).into());
    }

    let board = client.call(&WatchBoard { repository: Some(repository), ..WatchBoard::default() }).await?;
    let is_tasks_stack =
        |stack: &&StackSummary| task.base.as_ref().map_or(stack.is_primary, |base| *base == stack.id.base);
    let stack = board.stacks.iter().find(is_tasks_stack);
    let head = match stack {
        Some(stack) if stack.old_branch.is_none() => {
            stack.head.clone().filter(|_| stack.has_tasks() && !task.goes_beneath_stack())
        }
        _ => board.head.filter(|_| task.base.is_none()),
    };
    let base = task.base.clone().or(stack.map(|stack| stack.id.base.clone()));
    Ok(TaskProject { project: project.for_crew(base).await?, head })
}

/// Returns `None` if the command is not run in the task's repository, or is run in a clone that lacks the crew's work.
pub async fn project_if_here(task: &Task, client: &Client) -> Result<Option<TaskProject>> {
    let Some(current) = Project::current().await? else { return Ok(None) };
    if let Some(own) = &task.repository
        && *own != current.repository().await?
    {
        return Ok(None);
    }
    let found = project_of(task, client).await?;
    match &found.head {
        Some(head) if found.project.git.resolve_commit(head.as_str()).await?.is_none() => Ok(None),
        _ => Ok(Some(found)),
    }
}
