//! Finds the repository of a task, for the subcommands that use git.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    delegation::WatchBoard,
    task::{Commit, Task},
};
use crewbus_repo::Project;

/// The project that the command runs in. It is refused if the task belongs to another.
pub async fn project_of(task: &Task) -> Result<Project> {
    let project = Project::require_current().await?;
    if let Some(repository) = &task.repository
        && *repository != project.repository().await?
    {
        return Err(Refusal::invalid("id", format!("{} belongs to another repository; run this there", task.id)).into());
    }
    Ok(project)
}

/// The head of the project's integration branch, as the bus has recorded it.
pub async fn integration_head(project: &Project, client: &Client) -> Result<Option<Commit>> {
    let request = WatchBoard { repository: Some(project.repository().await?), ..WatchBoard::default() };
    Ok(client.call(&request).await?.head)
}
