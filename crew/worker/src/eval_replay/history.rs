//! Finds the past tasks that can be given again.

use anyhow::{Result, bail};
use crewbus_nats::Client;
use crewbus_protocol::{
    delegation::List,
    review::NoteKind,
    task::{Commit, ShippingState, Task, TaskState},
};

use super::{ReplayContext, SkippedTask};

/// An accepted task, and what it takes to replay it.
pub struct PastTask {
    /// It is as it was before its first attempt, with what the Chief has said about it since.
    pub task: Task,
    /// The commit that its change was built on.
    pub base: Commit,
    pub accepted: Commit,
    /// The command of its check.
    pub check: String,
}

#[derive(Default)]
pub struct History {
    /// Oldest first.
    pub tasks: Vec<PastTask>,
    pub skipped: Vec<SkippedTask>,
}

/// Reads the last `count` accepted tasks of the project's repository. It fails if none of them can be replayed.
pub(super) async fn read(client: &Client, context: &ReplayContext, count: usize) -> Result<History> {
    let repository = context.project.repository().await?;
    let mut accepted = client.list_all(|cursor| List { state: Some(TaskState::Done), cursor }).await?;
    accepted
        .retain(|task| is_accepted(task) && task.merged.as_ref().is_some_and(|merge| merge.repository == repository));
    accepted.sort_by_key(|task| task.history.last().map(|attempt| attempt.ended_at));

    let mut history = History::default();
    for task in accepted.split_off(accepted.len().saturating_sub(count)) {
        let id = task.id.clone();
        match prepare(task, context).await? {
            Ok(past) => history.tasks.push(past),
            Err(reason) => history.skipped.push(SkippedTask { id, reason }),
        }
    }

    if history.tasks.is_empty() {
        match history.skipped.last() {
            Some(SkippedTask { id, reason }) => {
                bail!("none of the accepted tasks can be replayed; as for {id}, {reason}")
            }
            None => bail!("this repository has no accepted task to replay yet"),
        }
    }
    Ok(history)
}

/// Whether the task is one of the user's, and its change still stands.
fn is_accepted(task: &Task) -> bool {
    let is_withdrawn = matches!(task.shipping, Some(ShippingState::Rework | ShippingState::TakenOut));
    task.maintenance.is_none() && task.reverted_by.is_none() && !is_withdrawn
}

/// The inner error says why the task cannot be replayed.
async fn prepare(task: Task, context: &ReplayContext) -> Result<Result<PastTask, String>> {
    let check = match context.config.check_for_task(&task) {
        Ok(check) => check.clone(),
        Err(reason) => return Ok(Err(reason)),
    };
    let git = &context.project.git;
    let merged = &task.merged.as_ref().expect("only merged tasks are listed").commit;
    let Some(accepted) = git.resolve_commit(merged.as_str()).await? else {
        return Ok(Err(format!("its commit, {}, is not in this clone", merged.short())));
    };
    let base = git.read_commit(&accepted).await?.first_parent()?.clone();
    Ok(Ok(PastTask { task: as_first_given(task), base, accepted, check }))
}

/// Removes all that tells how the task was done. What the Chief asked for on the way stays, since the accepted tests may
/// depend on it.
fn as_first_given(mut task: Task) -> Task {
    let mut context = Vec::from_iter(task.context.take());
    for rework in task.reworks.drain(..) {
        context.extend(rework.note);
        context.extend(rework.comments.into_iter().map(|comment| format!("About {}: {}", comment.path, comment.text)));
    }
    task.context = Some(context.join("\n\n"));
    task.notes.retain(|note| note.kind == NoteKind::Message);
    task.files = task.given_files().to_vec();
    task.history.clear();
    task.attempts = 1;
    task
}
