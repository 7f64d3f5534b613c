//! `crewbus task diff`: prints a task's change, whether it is merged, submitted or still being made.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, TaskId,
    delegation::Show,
    task::{Commit, Task},
};
use crewbus_repo::{Project, git::Git, refs::attempt_branch};
use serde_json::json;

use super::repository::{integration_head, project_of};
use crate::{
    output::{listing, sanitize_line},
    session::Session,
};

/// The diff of a running attempt shows at most this many files that git does not track yet.
const MAX_UNTRACKED_FILES: usize = 256;

pub async fn run(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let task = client.call(&Show { id }).await?.task;
    let project = project_of(&task).await?;
    let diff = diff_of_task(&project, &task, client).await?;

    session.show(&json!({ "id": task.id, "diff": diff }), |_| {
        if diff.is_empty() {
            format!("{} has changed nothing in this clone.", sanitize_line(&task.id))
        } else {
            listing(&diff)
        }
    })
}

/// The diff of what was merged, or else of the latest attempt that has any work in this clone.
async fn diff_of_task(project: &Project, task: &Task, client: &Client) -> Result<String> {
    if let Some(merge) = &task.merged {
        return project.git.merge_diff(&merge.commit, "--patch").await;
    }
    let head = integration_head(project, client).await?;
    let base = project.base_commit().await?;
    let start = project.start_commit(head.as_ref(), &base).await?;

    if let Some(fence) = task.fence {
        let submitted = task.submission.as_ref().and_then(|submission| submission.commit.as_ref());
        if let Some(diff) = diff_of_attempt(project, &task.id, fence, submitted, &start).await? {
            return Ok(diff);
        }
    }
    for attempt in task.history.iter().rev() {
        if let Some(diff) = diff_of_attempt(project, &task.id, attempt.fence, attempt.commit.as_ref(), &start).await? {
            return Ok(diff);
        }
    }
    Ok(String::new())
}

/// Returns `None` if the attempt is not running here, and has no commit here beyond `start`.
async fn diff_of_attempt(
    project: &Project,
    id: &TaskId,
    fence: Fence,
    submitted: Option<&Commit>,
    start: &Commit,
) -> Result<Option<String>> {
    if let Some(worktree) = project.git_for_running_attempt(id, fence).await?
        && submitted.is_none()
    {
        return Ok(Some(diff_of_worktree(&worktree, start).await?));
    }

    let revision = submitted.map_or_else(|| attempt_branch(id, fence), Commit::to_string);
    let Some(commit) = project.git.resolve_commit(&revision).await? else { return Ok(None) };
    if project.git.is_ancestor(&commit, start).await? {
        return Ok(None);
    }
    Ok(Some(project.git.diff(&[&format!("{start}...{commit}")]).await?))
}

/// Everything that has changed in a worktree, whether committed or not.
///
/// It uses only git commands that take no lock, since a lock would make the agent's own git commands fail.
async fn diff_of_worktree(git: &Git, start: &Commit) -> Result<String> {
    let fork_point = git.run(&["merge-base", start.as_str(), "HEAD"]).await?;
    let tracked =
        git.run(&["diff-index", "--patch", "--find-renames", "--ignore-submodules=dirty", &fork_point, "--"]).await?;

    let mut diffs = vec![tracked];
    let untracked_paths = git.list(&["ls-files", "--others", "--exclude-standard"], &[]).await?;
    for path in untracked_paths.iter().take(MAX_UNTRACKED_FILES) {
        let args = ["diff", "--no-index", "--no-ext-diff", "--no-textconv", "--no-color", "--", "/dev/null", path];
        let output = git.output(&args).await?;
        diffs.push(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned());
    }
    diffs.retain(|diff| !diff.is_empty());
    Ok(diffs.join("\n"))
}
