//! The subcommands with which the Chief steps in when a task goes wrong: `task retry`, `task revert` and `task take`.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, TaskId,
    delegation::{Reopen, Revert, Show, TakeOver, TaskReply},
    task::{ChiefAnswer, TaskState},
};
use crewbus_repo::refs::attempt_branch;
use serde_json::json;

use super::repository::{integration_head, project_of};
use crate::{
    output::{sanitize_line, warn},
    session::Session,
};

/// How long `take` waits for the worker to stop its command and release its worktree.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(60);
const HANDOVER_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn retry(id: TaskId, note: Option<String>, client: &Client) -> Result<TaskReply> {
    // The note is sent as an answer from the Chief, because those go into the next attempt's brief.
    let answer = note.map(|note| ChiefAnswer {
        escalation_id: uuid::Uuid::new_v4(),
        question: format!("Should {id} be tried again?"),
        label: "retry".to_owned(),
        description: "Try again, with this note".to_owned(),
        note: Some(note),
    });
    Ok(client.call(&Reopen { id, answer, restart: true }).await?)
}

/// Makes a commit that undoes the task's merge, and submits it. The judge checks and merges it like any other.
pub async fn revert(id: TaskId, client: &Client) -> Result<TaskReply> {
    let task = client.call(&Show { id: id.clone() }).await?.task;
    let Some(merged) = &task.merged else {
        return Err(Refusal::invalid("id", format!("{id} is {}, and nothing of it has been merged", task.state)).into());
    };
    let project = project_of(&task).await?;
    if project.committed_config().await?.check_command("default").is_none() {
        warn("there is no default check, so nothing checks what is left");
    }

    let git = project.git.with_author(client.me());
    let merge = &merged.commit;
    let tree_before_merge = format!("{merge}^1^{{tree}}");
    let message = format!("Revert {id}: {}", sanitize_line(&task.title));
    let commit = git.commit_tree(&tree_before_merge, &[merge], &message).await?;

    let reply = client.call(&Revert { id, commit: commit.clone() }).await?;
    if let Some(fence) = reply.task.fence {
        git.set_ref(&attempt_branch(&reply.task.id, fence), &commit).await?;
    }
    Ok(reply)
}

/// Makes the caller the task's holder, and waits until the work so far is in a worktree for them.
pub async fn take(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let task = client.call(&Show { id: id.clone() }).await?.task;
    let project = project_of(&task).await?;
    let is_already_taken = task.state == TaskState::Claimed && task.holder.as_ref() == Some(client.me());
    if client.me().is_chief() && !is_already_taken {
        project.detach_handover(&id)?;
    }

    let head = integration_head(&project, client).await?;
    let task = client.call(&TakeOver { id: id.clone() }).await?.task;
    let started_at = Instant::now();
    let worktree = loop {
        if let Some(worktree) = project.take_worktree(&task, client.me(), head.as_ref()).await? {
            break worktree;
        }
        ensure!(
            started_at.elapsed() < HANDOVER_TIMEOUT,
            "{id} is yours, but its worker still has the worktree; run this again"
        );
        tokio::time::sleep(HANDOVER_POLL_INTERVAL).await;
    };
    session.show(&json!({ "task": task, "worktree": worktree }), |_| next_steps(&id, &worktree))
}

fn next_steps(id: &TaskId, worktree: &Path) -> String {
    let id = shell_word(id.as_str());
    let worktree = shell_word(&worktree.to_string_lossy());
    let lines = [
        format!("{id} is yours, with the work so far:"),
        format!("  cd {worktree}"),
        "Commit there, then hand it in or give it back:".to_owned(),
        format!("  crewbus task submit {id} --commit HEAD"),
        format!("  crewbus task release {id}"),
    ];
    lines.join("\n")
}

/// Quotes a word, so that it can be pasted into a shell.
fn shell_word(word: &str) -> String {
    sanitize_line(shlex::try_quote(word).unwrap_or_default())
}
