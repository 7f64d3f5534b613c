//! `task take`: a slot's tree becomes an ordinary worktree of the owner's repository, with the files as they are.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_exec::files;
use crewbus_protocol::{
    Name, TaskId,
    task::{Commit, Task},
};
use walkdir::WalkDir;

use super::{
    AttemptId, Slot,
    checkout::copy_index,
    places::{links_in, make_link},
};
use crate::{
    Project,
    git::Git,
    refs::{attempt_branch, leaf},
};

/// The record that a person has a slot. No worker or judge uses that slot.
pub struct Handover {
    /// A link to the slot's tree, named after the task.
    pub link: PathBuf,
}

impl Handover {
    /// The task's id, as [`leaf`] writes it.
    pub fn leaf(&self) -> String {
        self.link.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Project {
    fn handover_link(&self, id: &TaskId) -> PathBuf {
        self.common.join("crewbus/taken").join(leaf(id))
    }

    fn handed_over_for(&self, id: &TaskId) -> Result<Option<PathBuf>> {
        let link = self.handover_link(id);
        let Ok(tree) = fs::read_link(&link) else { return Ok(None) };
        let slot = tree
            .parent()
            .filter(|root| tree.exists() && self.slots().is_ok_and(|all| all.iter().any(|one| one == root)));
        if slot.is_none() {
            fs::remove_file(link)?;
        }
        Ok(slot.map(Path::to_owned))
    }

    /// The slot stays the person's, under another name, but the task is to have a new one.
    pub fn forget_handover(&self, id: &TaskId) -> Result<()> {
        let link = self.handover_link(id);
        match fs::rename(&link, link.with_added_extension(uuid::Uuid::new_v4().to_string())) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            renamed => Ok(renamed?),
        }
    }

    /// The worktree of a task that `person` has just taken, or `None` while a worker still has it. With no attempt
    /// under way, it is a new one with the task's commits on `head`, the ledger's.
    pub async fn take_worktree(&self, task: &Task, person: &Name, head: Option<&Commit>) -> Result<Option<PathBuf>> {
        let mut in_use = self.handed_over_for(&task.id)?;
        if let (None, Some(interrupted)) = (&in_use, task.history.last()) {
            in_use = self.slot_of(&AttemptId { task: task.id.clone(), fence: interrupted.fence })?;
        }
        let slot = match in_use {
            Some(root) => {
                let Some(slot) = Slot::open(self, &root, person)? else { return Ok(None) };
                slot.hand_over(&task.id)?;
                slot
            }
            None => {
                let slot = Slot::claim(self, person).await?;
                let base = self.base().await?;
                let start = self.start(head, &base).await?;
                let config = self.config_at(&base).await?;
                slot.reset(&start, &config).await?;
                if !slot.hand_over(&task.id)? {
                    return Ok(None);
                }
                slot.resume(task, &start, &config).await?;
                slot
            }
        };
        if !slot.state().is_owners {
            slot.become_worktree(&attempt_branch(&task.id, task.fence.context("the task is not claimed")?)).await?;
        }
        Ok(Some(slot.paths.tree()))
    }
}

impl Slot {
    pub fn handover(&self) -> Option<Handover> {
        let links = links_in(&self.project.common.join("crewbus/taken"));
        links.into_iter().find(|link| link.target == self.top.tree).map(|link| Handover { link: link.name })
    }

    pub(super) fn is_handed_over(&self) -> bool {
        self.state().is_owners || self.handover().is_some()
    }

    /// Reserves the slot for the person who has taken the task. False if they have one for it already.
    pub fn hand_over(&self, id: &TaskId) -> Result<bool> {
        make_link(&self.project.handover_link(id), &self.top.tree)
    }

    /// Whether a person's worktree has changes that are not committed.
    pub async fn has_uncommitted_changes(&self) -> Result<bool> {
        if !self.state().is_owners {
            return Ok(self.has_attempt());
        }
        Ok(!Git::at(&self.top.tree).run(&["status", "--porcelain"]).await?.is_empty())
    }

    /// Their settings and hooks would run as soon as the owner used git there.
    pub(super) fn remove_all_git_directories(&self) -> Result<()> {
        files::make_accessible(&self.top.tree)?;
        let mut entries = WalkDir::new(&self.top.tree).into_iter();
        while let Some(entry) = entries.next().transpose()? {
            if entry.file_name().eq_ignore_ascii_case(".git") {
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
                files::remove(entry.path())?;
            }
        }
        Ok(())
    }

    async fn become_worktree(&self, branch: &str) -> Result<()> {
        let git = &self.project.git;
        self.collect_commits().await?;
        self.remove_all_git_directories()?;
        self.write_submodule_git_directories().await?;
        git.set_ref(branch, &self.head()?).await?;

        // Git adds a worktree only in an empty folder, so its link is made in one and then moved.
        let empty =
            self.paths.root.join(self.paths.root.file_name().expect("a slot has a name")).with_added_extension("slot");
        files::remove(&empty)?;
        let short_name = branch.trim_start_matches("refs/heads/");
        let add = ["-c", "core.sparseCheckout=false", "worktree", "add", "--quiet", "--force", "--no-checkout"];
        git.run(&[&add[..], &[&empty.to_string_lossy(), short_name]].concat()).await?;
        fs::rename(empty.join(".git"), self.top.tree.join(".git"))?;
        fs::remove_dir(empty)?;
        git.run(&["worktree", "repair", &self.top.tree.to_string_lossy()]).await?;

        let own_directory = PathBuf::from(Git::at(&self.top.tree).run(&["rev-parse", "--absolute-git-dir"]).await?);
        copy_index(&self.top.private, &own_directory)?;
        if let Some(commit) = self.top.merge_head() {
            fs::write(own_directory.join("MERGE_HEAD"), format!("{commit}\n"))?;
        }
        self.update(|state| {
            state.attempt = None;
            state.is_owners = true;
        })
    }
}
