//! Keeps the bus's copy of an attempt's diff up to date, so that the Chief can follow the work from anywhere.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    time::{Duration, Instant},
};

use anyhow::Result;
use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{Fence, TaskId, artifacts::Artifact, limits, task::Commit};
use crewbus_repo::{Project, diff_summary::count_lines, git::CappedText, slot::Slot};
use tokio::time::sleep;

use super::Attempt;
use crate::artifacts::store_diff;

const MIN_PAUSE: Duration = Duration::from_secs(2);
/// In a large repository a scan takes a while. The pause after one is this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;

pub struct WorkReporter<'a> {
    client: Client,
    project: &'a Project,
    slot: &'a Slot,
    task_id: TaskId,
    fence: Fence,
    /// The commit that the task builds on.
    start: Commit,
    secrets: Secrets,
    stored_text: Option<String>,
}

impl<'a> WorkReporter<'a> {
    pub(super) fn new(attempt: &Attempt<'a>) -> Self {
        Self {
            client: attempt.link.session.client.clone(),
            project: &attempt.context.project,
            slot: attempt.slot,
            task_id: attempt.task.id.clone(),
            fence: attempt.fence,
            start: attempt.start.clone(),
            secrets: attempt.link.sink.secrets.clone(),
            stored_text: None,
        }
    }

    /// Stores the slot's changes again and again, until the future is dropped.
    pub async fn store_periodically(&mut self) -> Infallible {
        let mut pause = MIN_PAUSE;
        loop {
            sleep(pause).await;
            let started_at = Instant::now();
            self.store_files().await;
            pause = MIN_PAUSE.max(started_at.elapsed() * PAUSE_FACTOR);
        }
    }

    /// Stores the slot's changes as they are now.
    pub async fn store_files(&mut self) {
        let diff = self.diff_of_files().await;
        self.store(diff).await;
    }

    /// Stores the change of the commit in which the attempt's work is saved.
    pub async fn store_commit(&mut self, commit: &Commit) {
        let diff = self.project.git.diff(self.start.as_str(), commit.as_str(), "--patch", limits::MAX_DIFF_BYTES).await;
        self.store(diff).await;
    }

    /// It leaves out what is never committed, such as the owner's `.env` and what `setup` has made.
    async fn diff_of_files(&self) -> Result<CappedText> {
        let changed_paths = BTreeSet::from_iter(self.slot.changed_so_far().await?);
        self.slot.git().worktree_diff(&self.start, |path| changed_paths.contains(path)).await
    }

    async fn store(&mut self, diff: Result<CappedText>) {
        // This is routine, because the agent is changing the slot while we read it.
        if let Err(error) = self.try_store(diff).await {
            tracing::debug!("the diff of {} is not stored just now: {error:#}", self.task_id);
        }
    }

    async fn try_store(&mut self, diff: Result<CappedText>) -> Result<()> {
        let diff = diff?;
        if self.stored_text.as_ref() != Some(&diff.text) {
            let artifact = Artifact::Work { fence: self.fence };
            store_diff(&self.client, &self.task_id, artifact, &diff.text, count_lines(&diff), &self.secrets).await?;
            self.stored_text = Some(diff.text);
        }
        Ok(())
    }
}
