//! What a revert and a rework have in common: a task leaves its stack, and those that are built on it go back to workers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    StackId, TaskId,
    delegation::{ReturnedTask, Show},
};
use crewbus_repo::{
    Project,
    stack::{Rebuild, TaskCommit},
};
use serde::Serialize;

use crate::{judge::catch_up, log::first_line, stack::Stack};

#[derive(Clone, Serialize)]
pub struct DependentTask {
    pub id: TaskId,
    pub title: String,
    pub reason: String,
}

/// What has come of removing a task.
#[derive(Default, Serialize)]
pub struct Removal {
    /// The tasks that have gone back to a worker with it.
    pub sent_back: Vec<DependentTask>,
    /// Why the rest of the stack has not been replayed without it yet.
    pub held: Option<String>,
}

/// Waits until the stack has been replayed and checked without the task `id`. `before` is the stack as it was with it.
pub async fn wait_for_removal(client: &Client, project: &Project, before: &Stack, id: &TaskId) -> Result<Removal> {
    let held = wait_for_replay(client, project, &before.summary.id).await?;
    let remaining = Stack::read(client, &before.summary.id).await?.tasks;
    let remaining: BTreeSet<&TaskId> = remaining.iter().map(|entry| &entry.id).collect();

    let mut sent_back = Vec::new();
    for entry in before.tasks.iter().filter(|entry| entry.id != *id && !remaining.contains(&entry.id)) {
        let task = client.call(&Show { id: entry.id.clone() }).await?.task;
        if let Some(attempt) = task.history.last().filter(|_| task.merged.is_none()) {
            let reason = first_line(&attempt.output).to_owned();
            sent_back.push(DependentTask { reason, id: task.id, title: task.title });
        }
    }
    Ok(Removal { sent_back, held })
}

/// Returns the reason if the stack is held instead.
async fn wait_for_replay(client: &Client, project: &Project, id: &StackId) -> Result<Option<String>> {
    let mut has_tried = false;
    loop {
        let stack = Stack::read(client, id).await?.summary;
        if !stack.is_stale {
            return Ok(None);
        }
        // Removing the task may be just what a red base needed, so a hold counts only after one more try.
        if has_tried && let Some(reason) = stack.hold_reason() {
            return Ok(Some(reason));
        }
        // A judge cannot move a stack whose settings have a mistake, and would be waited for in vain.
        if !stack.is_base_missing() {
            project.committed_config().await?;
            catch_up::take_step(client, project, &stack).await?;
        }
        has_tried = true;
    }
}

/// Replays the stack without the task, as a trial that moves nothing and runs no check.
pub async fn find_built_on(
    client: &Client,
    project: &Project,
    stack: &Stack,
    id: &TaskId,
) -> Result<Vec<DependentTask>> {
    let Some((base_commit, head)) = stack.summary.base_commit.as_ref().zip(stack.summary.head.as_ref()) else {
        return Ok(Vec::new());
    };
    project.require_head(head).await?;
    let git = project.git.clone().with_author(client.me());
    let config = project.config_at(base_commit).await?;
    let tasks = TaskCommit::read_all(&git, &stack.tasks).await?;

    let mut rebuild = Rebuild::new(&git, &config, base_commit);
    for task in &tasks {
        if task.entry.id == *id || task.entry.is_taken_out || task.entry.awaits_rework {
            rebuild.leave_out(task);
        } else {
            rebuild.push(task).await?;
        }
    }

    let titles: BTreeMap<&TaskId, &String> = stack.tasks.iter().map(|entry| (&entry.id, &entry.title)).collect();
    let describe = |returned: &ReturnedTask| DependentTask {
        id: returned.id.clone(),
        title: titles[&returned.id].clone(),
        reason: first_line(&returned.reason).to_owned(),
    };
    Ok(rebuild.returned.iter().map(describe).collect())
}
