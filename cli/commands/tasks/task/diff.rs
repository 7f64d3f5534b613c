//! `crewbus task diff`: prints a task's change, whether it is merged, submitted or still being made.
//!
//! In the task's repository it asks git, which has the very latest edit and forgets nothing. Anywhere else it reads what
//! the bus has stored.

use anyhow::Result;
use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, TaskId,
    delegation::Show,
    limits::MAX_DIFF_BYTES,
    task::{Commit, Task},
};
use crewbus_repo::{Project, git::CappedText, refs::attempt_branch};
use crewbus_views::artifacts::read_latest_diff;
use serde_json::json;

use super::repository::{TaskProject, project_if_here};
use crate::{
    output::{listing, sanitize_line},
    session::Session,
};

pub async fn run(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let task = client.call(&Show { id }).await?.task;
    let mut diff = CappedText::default();
    if let Some(project) = project_if_here(&task, client).await? {
        diff = diff_of_task(&project, &task).await?;
        diff.text = Secrets::from_environment().redact_diff(&diff.text);
    }
    if diff.text.is_empty()
        && let Some(stored) = read_latest_diff(client, &task).await?
    {
        diff = CappedText { text: stored.text, is_cut: stored.summary.is_cut };
    }

    session.show(&json!({ "id": task.id, "diff": diff.text, "is_truncated": diff.is_cut }), |_| {
        if diff.is_cut {
            let rest = "The rest is left out. `crewbus task show` names the commit, which `git show` prints whole.";
            format!("{}\n…{rest}", listing(&diff.text))
        } else if diff.text.is_empty() {
            format!("{} has changed nothing, or its diff is no longer kept.", sanitize_line(&task.id))
        } else {
            listing(&diff.text)
        }
    })
}

/// The diff of the task's commit, or else of the latest attempt that has any work in this clone.
async fn diff_of_task(TaskProject { project, head }: &TaskProject, task: &Task) -> Result<CappedText> {
    if let Some(merge) = &task.merged {
        if project.git.resolve_commit(merge.commit.as_str()).await?.is_none() {
            return Ok(CappedText::default());
        }
        return project.git.commit_diff(&merge.commit, "--patch", MAX_DIFF_BYTES).await;
    }
    let start = project.start_commit(head.as_ref(), &project.base_commit().await?).await?;
    let attempts = Attempts { project, task, start };

    if let Some(fence) = task.fence {
        let submitted = task.submission.as_ref().and_then(|submission| submission.commit.as_ref());
        if let Some(diff) = attempts.diff(fence, submitted).await? {
            return Ok(diff);
        }
    }
    for attempt in task.history.iter().rev() {
        if let Some(diff) = attempts.diff(attempt.fence, attempt.commit.as_ref()).await? {
            return Ok(diff);
        }
    }
    Ok(CappedText::default())
}

/// The attempts at a task that is not done.
struct Attempts<'a> {
    project: &'a Project,
    task: &'a Task,
    /// The commit that a new attempt would start from.
    start: Commit,
}

impl Attempts<'_> {
    /// Returns `None` if the attempt is not running here, and has no commit of its own here.
    async fn diff(&self, fence: Fence, submitted: Option<&Commit>) -> Result<Option<CappedText>> {
        let Self { project, task, start } = self;
        let revision = submitted.map_or_else(|| attempt_branch(&task.id, fence), Commit::to_string);
        let work = match project.git.resolve_commit(&revision).await? {
            Some(commit) => Some(project.own_work(task, &commit, start).await?),
            None => None,
        };
        let built_on = work.as_ref().and_then(|work| work.change.since.first());

        if submitted.is_none()
            && let Some(worktree) = project.git_for_running_attempt(&task.id, fence).await?
        {
            return Ok(Some(worktree.worktree_diff(built_on.unwrap_or(start), |_| true).await?));
        }
        let Some((work, built_on)) = work.as_ref().zip(built_on).filter(|(work, _)| !work.commits.is_empty()) else {
            return Ok(None);
        };
        Ok(Some(project.git.diff(built_on.as_str(), work.change.commit.as_str(), "--patch", MAX_DIFF_BYTES).await?))
    }
}
