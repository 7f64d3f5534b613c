//! Reads a task's artifacts from the bus.

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    artifacts::{Artifact, ArtifactPage, DiffSummary, Read},
    task::Task,
};

/// A whole diff.
pub struct StoredDiff {
    pub text: String,
    pub summary: DiffSummary,
}

/// Returns `None` if the page is not stored.
pub async fn read_page(client: &Client, request: &Read) -> Result<Option<ArtifactPage>, Refusal> {
    match client.call(request).await {
        Ok(page) => Ok(Some(page)),
        Err(refusal) if refusal.code == Code::NotFound => Ok(None),
        Err(refusal) => Err(refusal),
    }
}

/// The task's change as a judge has checked it, or else that of the latest attempt that has changed anything.
pub async fn read_latest_diff(client: &Client, task: &Task) -> Result<Option<StoredDiff>, Refusal> {
    let mut candidates = Vec::from_iter(task.reviewed_commit().map(|commit| Artifact::Diff { commit: commit.clone() }));
    if task.merged.is_none() {
        let fences = task.fence.into_iter().chain(task.history.iter().rev().map(|attempt| attempt.fence));
        candidates.extend(fences.map(|fence| Artifact::Work { fence }));
    }

    for artifact in &candidates {
        let Some(first) = read_page(client, &Read::page(&task.id, artifact, 0)).await? else { continue };
        let mut diff = StoredDiff { text: first.text, summary: first.summary.unwrap_or_default() };
        for page in 1..first.pages {
            diff.text += &client.call(&Read::page(&task.id, artifact, page)).await?.text;
        }
        if !diff.text.is_empty() {
            return Ok(Some(diff));
        }
    }
    Ok(None)
}
