//! Tells the bus which files an attempt has changed, so that its task leases them before anyone else starts on them.
//!
//! Correctness does not depend on this, because the judge compares each submission with the leases in any case.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Fence, Repository, Resource, TaskId, delegation::AddFiles, limits, task::Commit};
use crewbus_repo::{config_values::PathPattern, slot::Slot};
use tokio::time::sleep;

use super::Attempt;

/// The slot is scanned once for each heartbeat, but no more often than this.
const MIN_SCAN_INTERVAL: Duration = Duration::from_secs(1);

pub struct ChangedFilesReporter<'a> {
    client: Client,
    slot: &'a Slot,
    repository: &'a Repository,
    scan_interval: Duration,
    task_id: TaskId,
    fence: Fence,
    /// The commit that the task builds on.
    start: Commit,
    /// The files that the task held when it was claimed.
    leased_files: Vec<Resource>,
    /// Generated files are never leased.
    generated_files: Vec<PathPattern>,
    /// Each path is reported at most once.
    seen_paths: BTreeSet<String>,
}

impl<'a> ChangedFilesReporter<'a> {
    pub(super) fn new(attempt: &Attempt<'a>) -> Self {
        let session = &attempt.link.session;
        Self {
            client: session.short_timeout_client(),
            slot: attempt.slot,
            repository: &attempt.context.repository,
            scan_interval: session.heartbeat.interval.max(MIN_SCAN_INTERVAL),
            task_id: attempt.task.id.clone(),
            fence: attempt.fence,
            start: attempt.start.clone(),
            leased_files: attempt.task.files.clone(),
            generated_files: attempt.config.generated.keys().map(|pattern| pattern.0.clone()).collect(),
            seen_paths: BTreeSet::new(),
        }
    }

    /// Asks the bus to add those of `paths` that are new to the task's lease, up to the limit for one request.
    pub async fn report(&mut self, paths: Vec<String>) {
        let mut files = Vec::new();
        for path in paths {
            if files.len() == limits::MAX_RESOURCES {
                break;
            }
            if self.seen_paths.contains(&path) {
                continue;
            }
            if let Some(file) = self.file_to_lease(&path) {
                files.push(file);
            }
            self.seen_paths.insert(path);
        }
        if files.is_empty() {
            return;
        }

        let request = AddFiles { id: self.task_id.clone(), fence: self.fence, files };
        if let Err(refusal) = self.client.call(&request).await {
            tracing::debug!("the changed files were not added to the lease of {}: {refusal}", self.task_id);
        }
    }

    /// Returns `None` if the path needs no lease, or has one already.
    fn file_to_lease(&self, path: &str) -> Option<Resource> {
        if self.generated_files.iter().any(|pattern| pattern.matches(path)) {
            return None;
        }
        let file = Resource::real_file(self.repository, path)?;
        let is_leased = self.leased_files.iter().any(|leased| leased.covers(&file));
        if is_leased { None } else { Some(file) }
    }

    /// Scans the slot and reports its changes, until the future is dropped.
    pub async fn report_periodically(&mut self) -> Infallible {
        loop {
            sleep(self.scan_interval).await;
            match self.changed_paths().await {
                Ok(paths) => self.report(paths).await,
                // This is routine, because the agent is changing the slot while we read it.
                Err(error) => tracing::debug!("the changes of {} cannot be listed just now: {error:#}", self.task_id),
            }
        }
    }

    async fn changed_paths(&self) -> Result<Vec<String>> {
        let mut paths = self.slot.changed_so_far().await?;
        let committed_paths = self.slot.git().changed_paths(&self.start, &self.slot.head()?).await?;
        paths.extend(committed_paths);
        Ok(paths)
    }
}
