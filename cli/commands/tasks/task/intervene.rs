//! The subcommands with which the Chief steps in when a task goes wrong: `task tell`, `task retry` and `task take`.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    TaskId,
    delegation::{Reopen, Show, TakeOver, TaskReply, Tell},
    task::{ChiefAnswer, TaskState},
};
use serde_json::json;

use super::repository::{TaskProject, project_of};
use crate::{output::sanitize_line, session::Session};

/// How long `take` waits for the worker to stop its command and release its worktree.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(60);
const HANDOVER_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn tell(id: TaskId, text: String, client: &Client, session: &Session) -> Result<()> {
    let reply = client.call(&Tell { id, text, fence: None }).await?;
    session.show(&reply, |TaskReply { task, .. }| {
        sanitize_line(match &task.holder {
            Some(holder) => format!("Your message is on its way to {holder}, who works on {}.", task.id),
            None => format!("The next attempt at {} will have your message.", task.id),
        })
    })
}

pub async fn retry(id: TaskId, note: Option<String>, client: &Client) -> Result<TaskReply> {
    // The note is sent as an answer from the Chief, because those go into the next attempt's brief.
    let answer = note.map(|note| ChiefAnswer {
        escalation_id: uuid::Uuid::new_v4(),
        question: format!("Should {id} be tried again?"),
        label: "retry".to_owned(),
        description: "Try again, with this note".to_owned(),
        note: Some(note),
    });
    Ok(client.call(&Reopen { id, answer, restart: true, fence: None }).await?)
}

/// Makes the caller the task's holder, and waits until the work so far is in a worktree for them.
pub async fn take(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let task = client.call(&Show { id: id.clone() }).await?.task;
    let TaskProject { project, head } = project_of(&task, client).await?;
    let is_already_taken = task.state == TaskState::Claimed && task.holder.as_ref() == Some(client.me());
    if client.me().is_chief() && !is_already_taken {
        project.detach_handover(&id)?;
    }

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
