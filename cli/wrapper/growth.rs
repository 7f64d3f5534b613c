//! Tells the bus which files an attempt has changed, so that the task gains them before anyone else starts on them.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Repository,
    delegation::Grow,
    limits,
    task::{Commit, Task},
};

use crate::project::{config::Config, git::Git, settings::file_resource};

pub struct Growth<'a> {
    pub client: Client,
    pub git: Git,
    pub repository: &'a Repository,
    pub config: &'a Config,
    pub task: Task,
    pub start: Commit,
    /// Paths that need no more looking at.
    pub seen: BTreeSet<String>,
}

fn touched(git: &Git, start: &Commit) -> Result<Vec<String>> {
    // The command may be running git too, so this takes no lock.
    let status =
        git.list(&["--no-optional-locks", "status", "--porcelain", "--no-renames", "--untracked-files=all"], &[])?;
    Ok(status.iter().map(|entry| entry[3..].to_owned()).chain(git.changed(start, &git.head()?)?).collect())
}

impl Growth<'_> {
    /// Nothing rests on this: the judge compares the submission with the leases in any case.
    pub async fn report(&mut self, paths: Vec<String>) {
        let Task { id, fence: Some(fence), files: own, .. } = &self.task else { return };
        let new = paths.into_iter().filter(|path| !self.config.is_generated(path) && self.seen.insert(path.clone()));
        let files = new.filter_map(|path| file_resource(self.repository, &path));
        let files: Vec<_> =
            files.filter(|file| !own.iter().any(|own| own.covers(file))).take(limits::RESOURCES).collect();
        if !files.is_empty() {
            _ = self.client.call(&Grow { id: id.clone(), fence: *fence, files }).await;
        }
    }

    pub async fn watch(&mut self, every: Duration) -> Infallible {
        loop {
            tokio::time::sleep(every).await;
            let (git, start) = (self.git.clone(), self.start.clone());
            if let Ok(Ok(paths)) = tokio::task::spawn_blocking(move || touched(&git, &start)).await {
                self.report(paths).await;
            }
        }
    }
}
