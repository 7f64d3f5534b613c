//! The review of a stack: each unshipped task with its summary, its proof, its cost and its risks.

use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal, StackId, TaskId, Timestamp,
    artifacts::{Artifact, DiffSummary, Read},
    delegation::{Show, ShowStack, StackEntry, StackSummary},
    review::{NoteKind, ReworkRequest},
    task::{Commit, Task},
    usage::{Cost, Spending},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::{
    artifacts::read_page,
    risks::{self, Risk},
    test_evidence,
    text::excerpt,
};

/// A review has this many tasks from the bottom of the stack. Once those have shipped, it has the next.
const MAX_TASKS: usize = 300;
const CONCURRENT_TASKS: usize = 16;

#[derive(Serialize)]
pub struct StackReview {
    pub stack: StackSummary,
    /// The riskiest first.
    pub tasks: Vec<TaskReview>,
    /// The tasks that a rework is about to take out of the stack.
    pub awaiting_rework: Vec<TaskId>,
}

#[derive(Serialize)]
pub struct TaskReview {
    pub id: TaskId,
    pub title: String,
    pub criteria: Option<String>,
    /// It identifies the change that is shown. An approval or a rework names it.
    pub commit: Commit,
    /// It tells this task from one with the same id in another ledger.
    pub created_at: Timestamp,
    pub author: Option<Name>,
    /// Its author's last words, without the middle if they are long.
    pub summary: Option<String>,
    /// One line for each fact.
    pub proof: Vec<String>,
    pub risks: Vec<Risk>,
    /// It lists no files.
    pub diff: Option<DiffSummary>,
    /// That of all its attempts. It is absent if the `usage` service does not answer.
    pub cost: Option<Spending>,
    pub last_rework: Option<ReworkRequest>,
    /// The unshipped tasks that it cannot ship without.
    pub needs: Vec<TaskId>,
    pub is_offered: bool,
    pub stayed_because: Option<String>,
}

impl StackReview {
    pub async fn gather(client: &Client, id: &StackId) -> Result<Self, Refusal> {
        let request = |cursor| ShowStack { stack: id.clone(), shipped: false, cursor };
        let mut page = client.call(&request(None)).await?;
        let mut entries = page.tasks;
        while page.cursor.is_some() && entries.iter().filter(|entry| entry.is_unshipped()).count() < MAX_TASKS {
            let next = client.call(&request(page.cursor)).await?;
            entries.extend(next.tasks);
            page.cursor = next.cursor;
        }

        let awaiting_rework =
            entries.iter().filter(|entry| entry.awaits_rework).map(|entry| entry.id.clone()).collect();
        let unshipped = entries.into_iter().filter(StackEntry::is_unshipped).take(MAX_TASKS);
        let reviews = stream::iter(unshipped).map(|entry| TaskReview::gather(client, entry)).buffered(CONCURRENT_TASKS);
        let mut tasks: Vec<TaskReview> = reviews.try_collect().await?;
        tasks.sort_by_cached_key(|task| risks::sort_key(&task.risks, task.diff.as_ref()));
        Ok(Self { stack: page.stack, tasks, awaiting_rework })
    }
}

impl TaskReview {
    async fn gather(client: &Client, entry: StackEntry) -> Result<Self, Refusal> {
        let commit = entry.reviewed_commit().clone();
        let show = Show { id: entry.id.clone() };
        let cost = Cost { task_id: Some(entry.id.clone()), ..Cost::default() };
        let (shown, diff, cost) =
            tokio::join!(client.call(&show), read_diff_summary(client, &entry.id, &commit), client.call(&cost));
        let task = shown?.task;
        let diff = diff?;
        let mut risks = Vec::from_iter(read_rework_risk(client, &task).await?);
        risks.extend(risks::assess(&task, diff.as_ref()));

        Ok(Self {
            commit,
            created_at: task.created_at,
            author: task.history.last().map(|attempt| attempt.agent.clone()),
            proof: describe_proof(&task),
            risks,
            diff: diff.map(|diff| DiffSummary { files: Vec::new(), ..diff }),
            cost: cost.ok().map(|costs| costs.total),
            last_rework: task.reworks.last().cloned(),
            id: task.id,
            title: task.title,
            criteria: task.criteria,
            summary: task.summary.as_deref().map(excerpt),
            needs: entry.needs,
            is_offered: entry.is_offered,
            stayed_because: entry.stayed_because,
        })
    }
}

/// Returns `None` if no diff is stored for that commit.
pub async fn read_diff_summary(client: &Client, id: &TaskId, commit: &Commit) -> Result<Option<DiffSummary>, Refusal> {
    let page = read_page(client, &Read::summary(id, &Artifact::Diff { commit: commit.clone() })).await?;
    Ok(page.and_then(|page| page.summary))
}

/// Returns a risk if the task was sent back, and has the same change as before.
pub async fn read_rework_risk(client: &Client, task: &Task) -> Result<Option<Risk>, Refusal> {
    let Some(commit) = task.reviewed_commit().filter(|_| !task.reworks.is_empty()) else { return Ok(None) };
    let page = read_page(client, &Read::summary(&task.id, &Artifact::SinceRework { commit: commit.clone() })).await?;
    let is_unchanged = page.and_then(|page| page.summary).is_some_and(|summary| summary.file_count == 0);
    Ok(is_unchanged.then(risks::unchanged_rework))
}

/// The verdict on a done task in one line, who has approved it, and what its tests show. It has none of their output.
pub fn describe_proof(task: &Task) -> Vec<String> {
    let Some(passed) = task.history.last() else { return Vec::new() };
    let headline = passed.output.lines().next().unwrap_or_default();
    let mut lines = vec![match &passed.verified_by {
        Some(judge) => format!("Verified by {judge}: {headline}."),
        None => headline.to_owned(),
    }];
    for note in task.notes.iter().filter(|note| note.kind == NoteKind::Approval && note.fence == Some(passed.fence)) {
        lines.push(format!("Approved by {}: {}", note.by, note.text));
    }
    if let Some(tests) = &task.tests {
        // The verdict has said how many ran.
        lines.extend(test_evidence::describe(tests).into_iter().skip(usize::from(tests.ran.is_some())));
    }
    lines
}
