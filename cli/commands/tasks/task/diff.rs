//! `crewbus task diff`: prints a task's change, whether it is merged, submitted or still being made.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, TaskId,
    delegation::Show,
    limits::MIB,
    task::{Commit, Task},
};
use crewbus_repo::{
    Project,
    git::{CappedText, Git},
    refs::attempt_branch,
};
use serde_json::json;

use super::repository::{TaskProject, project_of};
use crate::{
    output::{listing, sanitize_line},
    session::Session,
};

/// How much of a diff is read and printed.
const MAX_DIFF_BYTES: usize = 4 * MIB;
/// The diff of a running attempt shows at most this many files that git does not track yet.
const MAX_UNTRACKED_FILES: usize = 256;

pub async fn run(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let task = client.call(&Show { id }).await?.task;
    let diff = diff_of_task(&project_of(&task, client).await?, &task).await?;

    session.show(&json!({ "id": task.id, "diff": diff.text, "is_truncated": diff.is_cut }), |_| {
        if diff.is_cut {
            let rest = "The rest is left out. `crewbus task show` names the commit, which `git show` prints whole.";
            format!("{}\n…{rest}", listing(&diff.text))
        } else if diff.text.is_empty() {
            format!("{} has changed nothing in this clone.", sanitize_line(&task.id))
        } else {
            listing(&diff.text)
        }
    })
}

/// The diff of the task's commit, or else of the latest attempt that has any work in this clone.
async fn diff_of_task(TaskProject { project, head }: &TaskProject, task: &Task) -> Result<CappedText> {
    if let Some(merge) = &task.merged {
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
            return Ok(Some(diff_of_worktree(&worktree, built_on.unwrap_or(start)).await?));
        }
        let Some((work, built_on)) = work.as_ref().zip(built_on).filter(|(work, _)| !work.commits.is_empty()) else {
            return Ok(None);
        };
        Ok(Some(project.git.diff(built_on.as_str(), work.change.commit.as_str(), "--patch", MAX_DIFF_BYTES).await?))
    }
}

/// Everything that has changed in a worktree, whether committed or not.
///
/// It uses only git commands that take no lock, since a lock would make the agent's own git commands fail.
async fn diff_of_worktree(git: &Git, start: &Commit) -> Result<CappedText> {
    let fork_point = git.run(&["merge-base", start.as_str(), "HEAD"]).await?;
    let tracked_args = ["--patch", "--find-renames", "--ignore-submodules=dirty", &fork_point, "--"];
    let mut diff = git.read_patch("diff-index", &tracked_args, MAX_DIFF_BYTES).await?;

    let untracked_paths = git.list(&["ls-files", "--others", "--exclude-standard"], &[]).await?;
    for path in untracked_paths.iter().take(MAX_UNTRACKED_FILES) {
        if diff.is_cut {
            break;
        }
        let room = MAX_DIFF_BYTES.saturating_sub(diff.text.len());
        let added = git.untracked_diff(path, room).await?;
        if !diff.text.is_empty() && !added.text.is_empty() {
            diff.text.push('\n');
        }
        diff.text += &added.text;
        diff.is_cut = added.is_cut;
    }
    diff.is_cut |= untracked_paths.len() > MAX_UNTRACKED_FILES;
    Ok(diff)
}
