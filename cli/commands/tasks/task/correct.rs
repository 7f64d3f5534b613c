//! `task retry`, `task take` and `task revert`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, TaskId,
    delegation::{Reopen, Revert, Show, TakeOver, TaskReply, WatchBoard},
    task::{ChiefAnswer, TaskState},
};
use crewbus_repo::refs::attempt_branch;
use serde_json::json;

use super::project_of;
use crate::{
    output::{sanitize_line, warn},
    session::Session,
};

/// How long a worker has to stop its command and let go of its worktree.
const PATIENCE: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(50);

pub fn retry(id: TaskId, note: Option<String>) -> Reopen {
    let answer = note.map(|note| ChiefAnswer {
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
    let merge = &task.merged.as_ref().ok_or_else(unmerged)?.commit;
    let project = project_of(&task).await?;
    if project.committed_config().await?.check_command("default").is_none() {
        warn("there is no default check, so nothing checks what is left");
    }
    let git = project.git.with_author(client.me());
    let message = format!("Revert {id}: {}", sanitize_line(&task.title));
    let commit = git.commit_tree(&format!("{merge}^1^{{tree}}"), &[merge], &message).await?;
    let reply = client.call(&Revert { id, commit: commit.clone() }).await?;
    if let Some(fence) = reply.task.fence {
        git.set_ref(&attempt_branch(&reply.task.id, fence), &commit).await?;
    }
    Ok(reply)
}

pub async fn take(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let before = client.call(&Show { id: id.clone() }).await?.task;
    let project = project_of(&before).await?;
    if client.me().is_chief() && (before.state, before.holder.as_ref()) != (TaskState::Claimed, Some(client.me())) {
        project.detach_handover(&id)?;
    }
    let head =
        client.call(&WatchBoard { repository: Some(project.repository().await?), ..WatchBoard::default() }).await?.head;
    let (task, began) = (client.call(&TakeOver { id: id.clone() }).await?.task, Instant::now());
    let worktree = loop {
        if let Some(path) = project.take_worktree(&task, client.me(), head.as_ref()).await? {
            break path;
        }
        ensure!(began.elapsed() < PATIENCE, "{id} is yours, but its worker still has the worktree; run this again");
        tokio::time::sleep(GLANCE).await;
    };
    session.show(&json!({ "task": task, "worktree": worktree }), |_| {
        let [path, id] = [&worktree.to_string_lossy(), id.as_str()]
            .map(|word| sanitize_line(shlex::try_quote(word).unwrap_or_default()));
        format!(
            "{id} is yours, with the work so far:\n  cd {path}\nCommit there, then hand it in or give it back:\n  \
             crewbus task submit {id} --commit HEAD\n  crewbus task release {id}"
        )
    })
}
