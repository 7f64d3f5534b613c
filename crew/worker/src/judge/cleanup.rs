//! Deletes the slots and refs that nobody needs any more.

use std::{
    collections::BTreeMap,
    fs::{self, DirEntry},
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use crewbus_protocol::{
    Code, Fence,
    artifacts::Artifact,
    delegation::Show,
    secret::{self, KeyRedactor},
    subject::decode,
    task::{AttemptOutcome, Task, TaskState},
};
use crewbus_repo::{
    refs::{ATTEMPT_REFS, LEFTOVER_REFS, START_REFS, UNMERGED_REFS},
    slot::Slot,
};

use super::context::JudgeContext;
use crate::artifacts::StoredLog;

/// How long an unused slot, or a ref to unsubmitted work is kept.
const RETENTION: Duration = Duration::from_secs(14 * 24 * 3_600);

pub async fn remove_unused(context: &JudgeContext) -> Result<()> {
    remove_old_slots(context).await?;
    remove_refs_of_finished_tasks(context).await?;
    move_log_files_to_bus(context).await
}

async fn remove_old_slots(context: &JudgeContext) -> Result<()> {
    for root in context.project().slot_roots()? {
        if !Slot::last_used(&root).is_some_and(is_old) {
            continue;
        }
        let Some(slot) = Slot::open(context.project(), &root, context.name())? else { continue };

        // A slot that the Chief has taken over stays for as long as it may hold their work.
        if let Some(handover) = slot.handover() {
            if !is_task_finished(context, &handover.encoded_task_id()).await? || slot.has_uncommitted_changes().await? {
                continue;
            }
            fs::remove_file(handover.link)?;
        }
        slot.remove().await?;
    }
    Ok(())
}

/// The refs of a finished task's attempts go at once. Those of its unsubmitted work go when they are old.
async fn remove_refs_of_finished_tasks(context: &JudgeContext) -> Result<()> {
    let git = &context.project().git;
    let format = "--format=%(refname) %(committerdate:unix)";
    let listing = git.run(&["for-each-ref", format, ATTEMPT_REFS, START_REFS, LEFTOVER_REFS, UNMERGED_REFS]).await?;

    // It has an entry for each task with a ref that may go. The entry lists the old refs to unsubmitted work.
    let mut old_refs_by_task = BTreeMap::<&str, Vec<&str>>::new();
    for line in listing.lines() {
        let Some((reference, committed_at)) = line.split_once(' ') else { continue };
        let Some(encoded_id) = reference.rsplit('/').nth(1) else { continue };
        let is_unsubmitted_work = reference.starts_with(LEFTOVER_REFS) || reference.starts_with(UNMERGED_REFS);
        if !is_unsubmitted_work {
            old_refs_by_task.entry(encoded_id).or_default();
        } else if parse_unix_time(committed_at).is_some_and(is_old) {
            old_refs_by_task.entry(encoded_id).or_default().push(reference);
        }
    }

    for (encoded_id, old_refs) in old_refs_by_task {
        if let Some(task) = finished_task(context, encoded_id).await? {
            let passed = task.history.last().filter(|attempt| attempt.outcome == AttemptOutcome::Passed);
            git.remove_task_refs(encoded_id, passed.and_then(|attempt| attempt.commit.as_ref())).await?;
            for reference in old_refs {
                git.delete_ref(reference).await;
            }
        }
    }
    Ok(())
}

/// Earlier releases kept each attempt's log in the repository, as `crewbus/logs/TASK/FENCE`.
async fn move_log_files_to_bus(context: &JudgeContext) -> Result<()> {
    let Ok(task_folders) = fs::read_dir(context.project().common_dir.join("crewbus/logs")) else { return Ok(()) };
    for folder in task_folders.flatten() {
        let Some(task) = find_task(context, &folder.file_name().to_string_lossy()).await? else { continue };
        for file in fs::read_dir(folder.path())? {
            move_log_file_to_bus(context, &task, &file?).await?;
        }
        if fs::read_dir(folder.path())?.next().is_none() {
            fs::remove_dir(folder.path())?;
        }
    }
    Ok(())
}

async fn move_log_file_to_bus(context: &JudgeContext, task: &Task, file: &DirEntry) -> Result<()> {
    let Ok(fence) = file.file_name().to_string_lossy().parse().map(Fence) else { return Ok(()) };
    let modified_at = DateTime::<Utc>::from(file.metadata()?.modified()?);
    // It is from another workspace, or an earlier ledger, that has had a task with the same id.
    if modified_at.timestamp() < task.created_at.timestamp() {
        return Ok(());
    }

    let text = KeyRedactor::default().redact(&String::from_utf8_lossy(&fs::read(file.path())?));
    let lines = secret::redact(&text).lines().map(|line| with_time(line, modified_at)).collect();
    let log = StoredLog::beginning_with(lines, &context.client, &task.id, Artifact::Transcript { fence });
    ensure!(log.flush().await, "the log of {} could not be stored", task.id);
    Ok(fs::remove_file(file.path())?)
}

/// The line as a transcript has it. It is given `time` if it does not begin with one.
fn with_time(line: &str, time: DateTime<Utc>) -> String {
    let first_word = line.split(' ').next().unwrap_or_default();
    if DateTime::parse_from_rfc3339(first_word).is_ok() {
        return format!("{line}\n");
    }
    format!("{} {line}\n", time.format("%FT%TZ"))
}

async fn is_task_finished(context: &JudgeContext, encoded_id: &str) -> Result<bool> {
    Ok(finished_task(context, encoded_id).await?.is_some())
}

/// The task, if it is done or canceled.
async fn finished_task(context: &JudgeContext, encoded_id: &str) -> Result<Option<Task>> {
    let task = find_task(context, encoded_id).await?;
    Ok(task.filter(|task| matches!(task.state, TaskState::Done | TaskState::Canceled)))
}

/// `encoded_id` is in the form that refs and folders have. A task that this workspace does not know may belong to another
/// one, so nothing of it is touched.
async fn find_task(context: &JudgeContext, encoded_id: &str) -> Result<Option<Task>> {
    let Some(id) = decode(encoded_id).and_then(|id| id.parse().ok()) else { return Ok(None) };
    match context.call(&Show { id }).await {
        Ok(reply) => Ok(Some(reply.task)),
        Err(refusal) if refusal.code == Code::NotFound => Ok(None),
        Err(refusal) => Err(refusal.into()),
    }
}

fn parse_unix_time(seconds: &str) -> Option<SystemTime> {
    Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.parse().ok()?))
}

fn is_old(time: SystemTime) -> bool {
    time.elapsed().is_ok_and(|age| age > RETENTION)
}
