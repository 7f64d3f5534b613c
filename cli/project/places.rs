//! Where worktrees are, their slot numbers, and which of them have been handed to a person.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_protocol::{TaskId, sha256};

use super::{Project, refs::leaf};
use crate::home::{Home, make_directory};

/// Each link in a directory, and where it leads.
fn links(directory: &Path) -> Vec<(PathBuf, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), fs::read_link(entry.path()).ok()?))).collect()
}

/// Makes a link unless there is one, and says whether it did.
fn link(name: &Path, target: &Path) -> Result<bool> {
    make_directory(name.parent().expect("a link is in a directory"))?;
    match symlink(target, name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        made => Ok(made.map(|()| true)?),
    }
}

/// A number that no other worktree of this home has. It stays with the worktree, since `setup` may have built it in.
pub fn slot_of(worktree: &Path) -> Result<u32> {
    let slots = Home::find()?.join("slots");
    let own = links(&slots).into_iter().find(|(_, target)| target == worktree);
    if let Some(slot) = own.and_then(|(name, _)| name.file_name()?.to_str()?.parse().ok()) {
        return Ok(slot);
    }
    let mut slot = 1;
    while !link(&slots.join(slot.to_string()), worktree)? {
        slot += 1;
    }
    Ok(slot)
}

pub fn free_slot_of(worktree: &Path) -> Result<()> {
    let own = links(&Home::find()?.join("slots")).into_iter().filter(|(_, target)| target == worktree);
    Ok(own.map(|(name, _)| name).try_for_each(fs::remove_file)?)
}

impl Project {
    /// Tells this clone from others in a home.
    pub fn key(&self) -> String {
        sha256(self.common.as_os_str().as_encoded_bytes())[..12].to_owned()
    }

    pub fn worktrees(&self) -> Result<PathBuf> {
        Ok(Home::find()?.join("worktrees").join(self.key()))
    }

    /// Links, named after tasks, to the worktrees that people have. No worker or judge uses those.
    pub fn handed_over(&self) -> Vec<(PathBuf, PathBuf)> {
        links(&self.common.join("crewbus/taken"))
    }

    pub fn handed_over_for(&self, id: &TaskId) -> Option<PathBuf> {
        let name = self.common.join("crewbus/taken").join(leaf(id));
        let target = fs::read_link(&name).ok()?;
        target.exists().then_some(target).or_else(|| fs::remove_file(name).ok().and(None))
    }

    /// False if the person has a worktree for this task already.
    pub fn hand_over(&self, id: &TaskId, worktree: &Path) -> Result<bool> {
        link(&self.common.join("crewbus/taken").join(leaf(id)), worktree)
    }

    /// The worktree stays the person's, under another name, but the task is to have a new one.
    pub fn forget_handover(&self, id: &TaskId) -> Result<()> {
        let name = self.common.join("crewbus/taken").join(leaf(id));
        match fs::rename(&name, name.with_added_extension(uuid::Uuid::new_v4().to_string())) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            renamed => Ok(renamed?),
        }
    }
}
