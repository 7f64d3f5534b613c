//! Undoes a done task. An unshipped one is taken out of its stack. One that has shipped, or has been handed to the
//! `ship` command, gets a reverting commit.

use anyhow::{Context, Result};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, TaskId,
    delegation::{Revert, Show, TaskReply},
    sanitize_line,
    task::{ShippingState, Task},
};
use crewbus_repo::{
    Project,
    git::{Applied, Change},
    refs::attempt_branch,
};
use serde::Serialize;

use super::{
    refresh::{read_converted_board, read_refreshed_stack},
    removal::{DependentTask, Removal, find_built_on, wait_for_removal},
};
use crate::stack::{ShipLock, Stack};

/// A task that is about to be reverted.
pub struct Reversal {
    pub task: Task,
    /// The unshipped tasks that come after it, or that do not apply without it.
    pub built_on_it: Vec<DependentTask>,
    /// Its stack as it is now, if the task is to be taken out of one.
    stack: Option<Stack>,
    project: Project,
}

#[derive(Serialize)]
pub struct Reverted {
    /// The task itself if it was taken out, and otherwise the new task that undoes it.
    #[serde(flatten)]
    pub reply: TaskReply,
    #[serde(flatten)]
    pub removal: Removal,
}

impl Reversal {
    /// Finds out whether the task has shipped, and what is built on it. It reverts nothing.
    pub async fn prepare(client: &Client, project: &Project, id: &TaskId) -> Result<Self> {
        let board = read_converted_board(client, project).await?;
        let task = client.call(&Show { id: id.clone() }).await?.task;
        let Some(merge) = &task.merged else {
            return Err(
                Refusal::invalid("id", format!("{id} is {}, and nothing of it has been merged", task.state)).into()
            );
        };
        let Some(summary) = board.stacks.iter().find(|stack| Some(&stack.id.base) == merge.branch.as_ref()) else {
            return Ok(Self { task, built_on_it: Vec::new(), stack: None, project: project.clone() });
        };

        let project = project.on_branch(&summary.id.base);
        let stack = read_refreshed_stack(client, &project, &summary.id).await?;
        let stack = Some(stack)
            .filter(|stack| stack.tasks.iter().any(|entry| entry.id == *id && entry.handed_over_at.is_none()));
        let built_on_it = match &stack {
            Some(stack) => find_built_on(client, &project, stack, id).await?,
            None => Vec::new(),
        };
        Ok(Self { task: client.call(&Show { id: id.clone() }).await?.task, built_on_it, stack, project })
    }

    pub fn is_unshipped(&self) -> bool {
        self.stack.is_some()
    }

    /// For an unshipped task, this waits until the rest of its stack has been replayed and checked.
    pub async fn carry_out(self, client: &Client) -> Result<Reverted> {
        let Some(stack) = &self.stack else {
            return Ok(Reverted { reply: self.submit_reverting_commit(client).await?, removal: Removal::default() });
        };
        // With the lock, the task is not on its way to the branch at this moment.
        let lock = ShipLock::wait_for(&self.project).await?;
        let reply = client.call(&Revert { id: self.task.id.clone(), commit: None }).await?;
        drop(lock);

        let removal = wait_for_removal(client, &self.project, stack, &self.task.id).await?;
        Ok(Reverted { reply, removal })
    }

    /// Makes a commit that undoes the task's own, and submits it. The judge checks it like any other.
    async fn submit_reverting_commit(&self, client: &Client) -> Result<TaskReply> {
        let id = &self.task.id;
        let merged = &self.task.merged.as_ref().expect("only a task with a commit is reverted").commit;
        let git = self.project.git.clone().with_author(client.me());
        git.resolve_commit(merged.as_str())
            .await?
            .with_context(|| format!("the commit of {id} is no longer in this repository; undo it with a new task"))?;

        let message = format!("Revert {id}: {}", sanitize_line(&self.task.title));
        let commit = git.commit_tree(&format!("{merged}^1^{{tree}}"), &[merged], &message).await?;
        let tip = self.project.base_commit().await?;
        let change = Change { commit: commit.clone(), since: vec![merged.clone()] };
        if self.task.shipping != Some(ShippingState::HandedOver)
            && let Applied::Clean(tree) = git.apply(&change, &tip, |_| None).await?
            && git.file_changes(tip.as_str(), &tree).await?.is_empty()
        {
            return Err(Code::AlreadyDecided.because(format!("your branch no longer has the change of {id}")).into());
        }
        let reply = client.call(&Revert { id: id.clone(), commit: Some(commit.clone()) }).await?;
        if let Some(fence) = reply.task.fence {
            git.set_ref(&attempt_branch(&reply.task.id, fence), &commit).await?;
        }
        Ok(reply)
    }
}
