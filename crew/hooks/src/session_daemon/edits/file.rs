//! A file that the session is about to edit, and the requests to the bus that concern it.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, SystemTime},
};

use crewbus_local::{
    files::{ResolvedPath, resolve},
    time::millis,
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, Resource,
    delegation::{AddFiles, TaskSummary},
    lease::{self, AcquireForEdit, Lease},
};
use tokio::time::sleep;

use crate::session_daemon::{
    SESSION_TTL,
    worktrees::{Worktree, Worktrees},
};

/// When a file is added to a task, `delegation` sends a message to `lease`, which takes a moment to arrive. These are
/// the pauses before each look at whether it has.
const TASK_LEASE_PAUSES_MS: [u64; 6] = [2, 4, 10, 30, 100, 300];

#[derive(Clone)]
pub struct EditedFile {
    pub worktree: Rc<Worktree>,
    /// Its path from the top of the worktree.
    pub path: String,
    pub resource: Resource,
}

impl EditedFile {
    /// Returns `None` for a file that needs no lease: one outside any worktree, one in `.git`, or a generated one.
    pub fn find(path: &Path, worktrees: &mut Worktrees) -> Option<Self> {
        let ResolvedPath { existing, missing } = resolve(path).ok()?;
        let worktree = worktrees.containing(&existing)?;
        let existing_from_top = existing.strip_prefix(&worktree.location.worktree).ok()?;
        let from_top: PathBuf = existing_from_top.components().chain(missing.components()).collect();
        let path = from_top.to_str()?.to_owned();
        if path.is_empty() || from_top.starts_with(".git") {
            return None;
        }

        let resource = Resource::real_file(&worktree.repository, &path)?;
        if worktree.either_config(|config| config.is_generated(&path)) {
            return None;
        }
        Some(Self { worktree, path, resource })
    }

    /// When the file was last written, or `None` if it does not exist.
    pub fn modified_at(&self) -> Option<SystemTime> {
        let metadata = self.worktree.project.git.directory.join(&self.path).metadata().ok()?;
        metadata.modified().ok()
    }

    pub async fn is_ignored_by_git(&self) -> bool {
        self.worktree.project.git.succeeds(&["check-ignore", "--quiet", "--", &self.path]).await.unwrap_or(false)
    }

    /// Everyone's leases that cover the file.
    pub async fn list_leases(&self, client: &Client) -> Result<Vec<Lease>, Refusal> {
        client.list_all(|cursor| lease::List { resources: vec![self.resource.clone()], holder: None, cursor }).await
    }

    /// Takes an *edit lease*, which is a lease that names the worktree where the file is being changed.
    pub async fn acquire_edit_lease(&self, client: &Client) -> Result<Lease, Refusal> {
        let request = AcquireForEdit {
            file: self.resource.clone(),
            place: self.worktree.location.clone(),
            ttl_ms: millis(Some(SESSION_TTL)),
        };
        Ok(client.call(&request).await?.lease)
    }

    /// Adds the file to a task of the session's, so that it stays leased until the task has a verdict. Returns the
    /// leases that then cover the file. There are none if the task did not take it.
    pub async fn add_to_task(&self, task: &TaskSummary, client: &Client) -> Result<Vec<Lease>, Refusal> {
        let request =
            AddFiles { id: task.id.clone(), fence: task.fence.unwrap_or_default(), files: vec![self.resource.clone()] };
        let was_added = match client.call(&request).await {
            Ok(reply) => reply.task.files.contains(&self.resource),
            Err(refusal) if refusal.code.is_transient() => return Err(refusal),
            Err(_) => false,
        };
        if !was_added {
            return Ok(Vec::new());
        }

        for pause_ms in TASK_LEASE_PAUSES_MS {
            sleep(Duration::from_millis(pause_ms)).await;
            let leases = self.list_leases(client).await?;
            if !leases.is_empty() {
                return Ok(leases);
            }
        }
        Ok(Vec::new())
    }
}
