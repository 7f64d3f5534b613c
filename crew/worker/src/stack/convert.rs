//! Turns the integration branch that a release without stacks has left into a stack.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, TaskId,
    delegation::{ConvertBranch, ConvertedTask, Show},
    task::{Commit, Task},
};
use crewbus_repo::{Project, stack::OldMerge};

use super::Stack;
use crate::session::call_with_retries;

/// Returns the stack with the old branch's unshipped tasks in it. A stack with no old branch is returned as it is.
pub async fn convert_old_branch(client: &Client, project: &Project, stack: Stack, tip: &Commit) -> Result<Stack> {
    let id = &stack.summary.id;
    let Some(old) = &stack.summary.old_branch else { return Ok(stack) };
    let merges = project.old_merges(&old.head, tip).await?;
    project.keep_head(&id.base, &old.head).await?;

    let mut tasks = Vec::new();
    for merge in &merges {
        tasks.push(merged_task(client, merge).await?);
    }
    let undone = undone_pairs(&tasks);
    let is_in = async |merge: &OldMerge, commit: Option<&Commit>| match commit {
        Some(commit) => project.git.is_ancestor(merge.commit(), commit).await,
        None => Ok(false),
    };
    let approved = old.approved.as_ref().filter(|_| !project.was_old_ship_interrupted());
    // Without a `ship` command, work that was shipped and that the branch lacks has been reset away.
    let has_ship_command = project.config_at(tip).await?.ship.is_some();

    let mut converted: Vec<ConvertedTask> = Vec::new();
    let mut offered_as = Vec::new();
    for (merge, task) in merges.iter().zip(&tasks) {
        if task.is_some() {
            offered_as.clear();
        }
        offered_as.push(merge.commit().clone());

        let Some(task) = task.as_ref().filter(|task| !undone.contains(&task.id)) else { continue };
        let previous = converted.last().map(|previous| &previous.commit);
        let Some(commit) = project.recast_old_merge(merge, task, previous).await? else { continue };
        converted.push(ConvertedTask {
            id: task.id.clone(),
            commit,
            is_handed_over: has_ship_command && is_in(merge, old.shipped.as_ref()).await?,
            is_approved: is_in(merge, approved).await?,
        });
    }

    let base_commit = project.old_base_commit(&old.head, tip).await?;
    let request =
        ConvertBranch { stack: id.clone(), head: old.head.clone(), base_commit, tasks: converted, offered_as };
    call_with_retries(client, &request).await?;
    Stack::read(client, id).await
}

/// The task that a merge brought in. Another ledger may have made the merge, and have used the id for another task.
async fn merged_task(client: &Client, merge: &OldMerge) -> Result<Option<Task>> {
    let Some(id) = merge.task_id() else { return Ok(None) };
    match call_with_retries(client, &Show { id }).await {
        Ok(reply) => {
            Ok(Some(reply.task)
                .filter(|task| task.merged.as_ref().is_some_and(|merged| merged.commit == *merge.commit())))
        }
        Err(refusal) if refusal.code == Code::NotFound => Ok(None),
        Err(refusal) => Err(refusal.into()),
    }
}

/// The unshipped tasks that have been reverted, and the tasks that revert them. Neither belongs in the owner's history.
fn undone_pairs(tasks: &[Option<Task>]) -> BTreeSet<TaskId> {
    let mut undone = BTreeSet::new();
    // From the newest, so that a revert which was itself reverted leaves its task in.
    for task in tasks.iter().flatten().rev() {
        let is_unshipped = |id: &&TaskId| tasks.iter().flatten().any(|other| other.id == **id);
        let reverted = task.maintenance.as_ref().and_then(|maintenance| maintenance.reverts.as_ref());
        if let Some(reverted) = reverted.filter(is_unshipped)
            && !undone.contains(&task.id)
        {
            undone.extend([task.id.clone(), reverted.clone()]);
        }
    }
    undone
}
