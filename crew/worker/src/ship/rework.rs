//! Sends a task's change back to a worker. In the task's repository, that works whether or not a judge is running.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    StackId,
    delegation::{Rework, Show, TaskReply},
    task::Task,
};
use crewbus_repo::Project;
use serde::Serialize;

use super::{
    refresh::read_refreshed_stack,
    removal::{DependentTask, Removal, find_built_on, wait_for_removal},
};
use crate::stack::{ShipLock, Stack};

/// A done task's stack, in the clone that this command runs in.
pub struct StackInHand {
    project: Project,
    stack: Stack,
    /// The unshipped tasks that come after the task, or that do not apply without it.
    pub built_on_it: Vec<DependentTask>,
}

#[derive(Serialize)]
pub struct Reworked {
    #[serde(flatten)]
    pub reply: TaskReply,
    #[serde(flatten)]
    pub removal: Removal,
}

impl StackInHand {
    /// Returns `None` if the task is in no stack.
    pub async fn find(client: &Client, project: &Project, task: &Task) -> Result<Option<Self>> {
        let Some(merge) = &task.merged else { return Ok(None) };
        let Some(base) = &merge.branch else { return Ok(None) };
        let project = project.on_branch(base);
        let id = StackId { repository: merge.repository.clone(), base: base.clone() };
        let stack = read_refreshed_stack(client, &project, &id).await?;
        if !stack.tasks.iter().any(|entry| entry.id == task.id && entry.is_unshipped()) {
            return Ok(None);
        }
        let built_on_it = find_built_on(client, &project, &stack, &task.id).await?;
        Ok(Some(Self { project, stack, built_on_it }))
    }
}

/// With the stack in hand, this waits until the task has left it. Otherwise a judge sees to that later.
pub async fn rework(client: &Client, request: &Rework, in_hand: Option<StackInHand>) -> Result<Reworked> {
    let Some(StackInHand { project, stack, .. }) = in_hand else {
        return Ok(Reworked { reply: client.call(request).await?, removal: Removal::default() });
    };
    // With the lock, the task is not on its way to the branch at this moment.
    let lock = ShipLock::wait_for(&project).await?;
    client.call(request).await?;
    drop(lock);

    let removal = wait_for_removal(client, &project, &stack, &request.id).await?;
    Ok(Reworked { reply: client.call(&Show { id: request.id.clone() }).await?, removal })
}
