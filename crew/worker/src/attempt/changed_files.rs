//! Tells the bus which files an attempt has changed, so that its task leases them before anyone else starts on them.
//!
//! Nothing rests on this: the judge compares the submission with the leases in any case.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use crewbus_nats::Client;
use crewbus_protocol::{Fence, Repository, Resource, TaskId, delegation::Grow, limits, task::Commit};
use crewbus_repo::{
    settings::{Pattern, file_resource},
    slot::Slot,
};

use super::{Attempt, SHORT_TIMEOUT};

pub struct ChangedFilesReporter<'a> {
    client: Client,
    slot: &'a Slot,
    repository: &'a Repository,
    interval: Duration,
    task: TaskId,
    fence: Fence,
    start: Commit,
    leased: Vec<Resource>,
    generated: Vec<Pattern>,
    /// Paths that need no more looking at.
    seen: BTreeSet<String>,
}

impl<'a> ChangedFilesReporter<'a> {
    pub fn new(attempt: &Attempt<'a>) -> Self {
        Self {
            client: attempt.session.client.clone().with_patience(SHORT_TIMEOUT),
            slot: attempt.slot,
            repository: &attempt.context.repository,
            interval: attempt.session.heartbeat.interval.max(Duration::from_secs(1)),
            task: attempt.task.id.clone(),
            fence: attempt.fence,
            start: attempt.start.clone(),
            leased: attempt.task.files.clone(),
            generated: attempt.config.generated.keys().map(|pattern| pattern.0.clone()).collect(),
            seen: BTreeSet::new(),
        }
    }

    pub async fn report(&mut self, paths: Vec<String>) {
        let is_generated = |path: &String| self.generated.iter().any(|pattern| pattern.matches(path));
        let new = paths.into_iter().filter(|path| !is_generated(path) && self.seen.insert(path.clone()));
        let files = new.filter_map(|path| file_resource(self.repository, &path));
        let unleased = files.filter(|file| !self.leased.iter().any(|leased| leased.covers(file)));
        let files: Vec<_> = unleased.take(limits::RESOURCES).collect();
        if !files.is_empty()
            && let Err(refusal) = self.client.call(&Grow { id: self.task.clone(), fence: self.fence, files }).await
        {
            tracing::debug!("{} did not gain its changed files: {refusal}", self.task);
        }
    }

    pub async fn watch(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(self.interval).await;
            match self.changed_so_far().await {
                Ok(paths) => self.report(paths).await,
                Err(error) => tracing::debug!("the changes of {} cannot be listed just now: {error:#}", self.task),
            }
        }
    }

    async fn changed_so_far(&self) -> anyhow::Result<Vec<String>> {
        let mut paths = self.slot.changed_so_far().await?;
        paths.extend(self.slot.git().changed(&self.start, &self.slot.head()?).await?);
        Ok(paths)
    }
}
