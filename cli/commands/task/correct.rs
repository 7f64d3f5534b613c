//! `task retry`, `task take` and `task revert`.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal, TaskId,
    delegation::{Reopen, Revert, Show, Take, TaskReply, Watch},
    task::{Answer, Commit, Task, TaskState},
};
use serde_json::json;

use super::project_of;
use crate::{
    output::{line, warn},
    project::{Project, refs::attempt_branch, worktree::Worktree},
    session::Session,
};

/// How long a worker has to stop its command and let go of its worktree.
const PATIENCE: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(50);

pub fn retry(id: TaskId, note: Option<String>) -> Reopen {
    let answer = note.map(|note| Answer {
        escalation_id: uuid::Uuid::new_v4(),
        question: format!("Should {id} be tried again?"),
        label: "retry".to_owned(),
        description: "Try again, with this note".to_owned(),
        note: Some(note),
    });
    Reopen { id, answer, restart: true }
}

/// The revert is a commit on top of the task's merge, so the judge merges and checks it as it does any other.
pub async fn revert(id: TaskId, client: &Client) -> Result<TaskReply> {
    let task = client.call(&Show { id: id.clone() }).await?.task;
    let unmerged = || Refusal::invalid("id", format!("{id} is {}, and nothing of it has been merged", task.state));
    let (merge, project) = (&task.merged.as_ref().ok_or_else(unmerged)?.commit, project_of(&task)?);
    if project.config_at(&project.base()?)?.check("default").is_none() {
        warn("there is no default check, so nothing checks what is left");
    }
    let git = project.git.by(client.me());
    let (message, tree) = (format!("Revert {id}: {}", line(&task.title)), format!("{merge}^1^{{tree}}"));
    let commit = git.run(&["commit-tree", "-p", merge.as_str(), "-m", &message, &tree])?;
    let reply = client.call(&Revert { id, commit: commit.parse().map_err(anyhow::Error::msg)? }).await?;
    if let Some(fence) = reply.task.fence {
        git.run(&["update-ref", &attempt_branch(&reply.task.id, fence), &commit])?;
    }
    Ok(reply)
}

/// The worktree that is now the person's, or `None` while a worker still has it.
fn receive(project: &Project, task: &Task, me: &Name, head: Option<&Commit>) -> Result<Option<PathBuf>> {
    let (id, git) = (&task.id, &project.git);
    let branch = attempt_branch(id, task.fence.expect("a claimed task has a fence"));
    let interrupted = task.history.last();
    let in_use = interrupted.map(|attempt| git.worktree_of(&attempt_branch(id, attempt.fence))).transpose()?.flatten();
    if let Some(path) = project.handed_over_for(id).or(in_use) {
        let Some(worktree) = Worktree::at(project, &path, me)? else { return Ok(None) };
        project.hand_over(id, &path)?;
        if git.commit(&branch)?.is_none() {
            worktree.start_branch(&branch)?;
        }
        return Ok(Some(path));
    }
    let (worktree, base) = (Worktree::claim(project, me)?, project.base()?);
    if !project.hand_over(id, &worktree.git.directory)? {
        return Ok(None);
    }
    let start = project.start(head, &base)?;
    worktree.reset(&start, true)?;
    worktree.take_up(task, &start, &project.config_at(&base)?)?;
    Ok(Some(worktree.git.directory.clone()))
}

pub async fn take(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let before = client.call(&Show { id: id.clone() }).await?.task;
    let project = project_of(&before)?;
    if client.me().is_chief() && (before.state, before.holder.as_ref()) != (TaskState::Claimed, Some(client.me())) {
        project.forget_handover(&id)?;
    }
    let head = client.call(&Watch { repository: Some(project.repository()?), ..Watch::default() }).await?.head;
    let (task, began) = (client.call(&Take { id: id.clone() }).await?.task, Instant::now());
    let worktree = loop {
        if let Some(path) = receive(&project, &task, client.me(), head.as_ref())? {
            break path;
        }
        ensure!(began.elapsed() < PATIENCE, "{id} is yours, but its worker still has the worktree; run this again");
        tokio::time::sleep(GLANCE).await;
    };
    session.show(&json!({ "task": task, "worktree": worktree }), |_| {
        let [path, id] =
            [&worktree.to_string_lossy(), id.as_str()].map(|word| line(shlex::try_quote(word).unwrap_or_default()));
        format!(
            "{id} is yours, with the work so far:\n  cd {path}\nCommit there, then hand it in or give it back:\n  \
             crewbus task submit {id} --commit HEAD\n  crewbus task release {id}"
        )
    })
}
