//! Clears away the refs, logs and slots that nobody needs any more.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use crewbus_protocol::{
    Code,
    delegation::Show,
    subject::decode,
    task::{Commit, TaskState},
};
use crewbus_repo::{
    INTEGRATION,
    refs::{ATTEMPTS, LEFTOVERS, MERGES, UNMERGED},
    slot::Slot,
};

use super::context::JudgeContext;

const RETENTION: Duration = Duration::from_secs(14 * 24 * 3_600);

fn is_old(time: SystemTime) -> bool {
    time.elapsed().is_ok_and(|age| age > RETENTION)
}

fn is_untouched(path: &Path) -> bool {
    fs::symlink_metadata(path).and_then(|file| file.modified()).is_ok_and(is_old)
}

impl JudgeContext {
    /// Whether the task with this leaf is done or canceled. One that this workspace does not know may be another's,
    /// and is left alone.
    async fn is_finished(&self, leaf: &str) -> Result<bool> {
        let Some(id) = decode(leaf).and_then(|id| id.parse().ok()) else { return Ok(false) };
        match self.call(&Show { id }).await {
            Err(refusal) if refusal.code == Code::NotFound => Ok(false),
            reply => Ok(matches!(reply?.task.state, TaskState::Done | TaskState::Canceled)),
        }
    }

    pub async fn sweep(&self, head: Option<&Commit>) -> Result<()> {
        self.sweep_slots().await?;
        let project = self.project();
        // Until the branch is at the head, a merge's own ref may be all that keeps it.
        if head.is_none() || project.git.commit(&format!("refs/heads/{INTEGRATION}")).await?.as_ref() == head {
            self.sweep_refs(head).await?;
        }
        for logs in fs::read_dir(project.common.join("crewbus/logs")).into_iter().flatten().flatten() {
            if is_untouched(&logs.path()) && self.is_finished(&logs.file_name().to_string_lossy()).await? {
                fs::remove_dir_all(logs.path())?;
            }
        }
        Ok(())
    }

    async fn sweep_refs(&self, head: Option<&Commit>) -> Result<()> {
        let git = &self.project().git;
        let format = "--format=%(refname) %(committerdate:unix)";
        let listed = git.run(&["for-each-ref", format, ATTEMPTS, MERGES, LEFTOVERS, UNMERGED]).await?;
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for (name, made) in listed.lines().filter_map(|line| line.split_once(' ')) {
            let is_stale = made.parse().is_ok_and(|made| is_old(SystemTime::UNIX_EPOCH + Duration::from_secs(made)));
            let is_spare = name.starts_with(LEFTOVERS) || name.starts_with(UNMERGED);
            if let Some(leaf) = name.rsplit('/').nth(1).filter(|_| is_stale || !is_spare) {
                due.entry(leaf).or_default().extend(is_spare.then_some(name));
            }
        }
        for (leaf, spare) in due {
            if self.is_finished(leaf).await? {
                git.retire(leaf, head).await?;
                for name in spare {
                    git.delete_ref(name).await;
                }
            }
        }
        Ok(())
    }

    async fn sweep_slots(&self) -> Result<()> {
        for root in self.project().slots()?.into_iter().filter(|root| Slot::last_used(root).is_some_and(is_old)) {
            let Some(slot) = Slot::open(self.project(), &root, self.name())? else { continue };
            if let Some(handover) = slot.handover() {
                if !self.is_finished(&handover.leaf()).await? || slot.has_uncommitted_changes().await? {
                    continue;
                }
                fs::remove_file(handover.link)?;
            }
            slot.remove().await?;
        }
        Ok(())
    }
}
