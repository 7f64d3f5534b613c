//! Makes a checkout's files those of a commit, and removes whatever else a command has left there.

use std::{
    collections::BTreeSet,
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::files;
use crewbus_protocol::task::Commit;

use super::{Checkout, driver_sandbox::DriverSandbox, git_config::ConfigEntry, git_directory::SourceRepository};
use crate::slot::filesystem::{add_permissions, without_trailing_slash};

/// An empty file in the private git directory. It is written at the end of each reset, to record the time.
const LAST_RESET_FILE: &str = "last-reset";

impl Checkout {
    /// Checks out `commit`, and removes every other file except those in `keep`.
    pub async fn reset(&self, commit: &Commit, driver_sandbox: &DriverSandbox, keep: &BTreeSet<PathBuf>) -> Result<()> {
        let last_reset = self.private_dir.join(LAST_RESET_FILE).metadata().ok();
        self.rewrite_private_directory(commit, driver_sandbox).await?;

        remove_special_files(&self.tree)?;
        // Git lists a folder before those inside it, so a symbolic link is removed before anything could follow it.
        for folder in self.git.list_paths(&["ls-tree", "-r", "-d", "-z", "--name-only", commit.as_str()]).await? {
            repair_folder(&self.tree.join(folder), last_reset.as_ref())?;
        }

        self.check_out(commit.as_str()).await?;
        self.remove_untracked(keep).await?;
        fs::write(self.private_dir.join(LAST_RESET_FILE), "")?;
        Ok(())
    }

    /// Writes the private git directory afresh, which clears any lock or merge that a killed git has left.
    ///
    /// Only the index is kept, so that git need not read every file again.
    async fn rewrite_private_directory(&self, commit: &Commit, driver_sandbox: &DriverSandbox) -> Result<()> {
        let source = SourceRepository::read(&self.source_dir).await?;
        let index = self.private_dir.join("index");
        let saved_index = self.private_dir.with_added_extension("index");
        let has_index = fs::rename(&index, &saved_index).is_ok();

        // The working tree's own `.lfsconfig` could name any server, so downloads are left to the source repository.
        let lfs_config = vec![
            ConfigEntry::new("lfs.storage", source.lfs_storage().to_string_lossy()),
            ConfigEntry::new("lfs.url", format!("file://{}", self.source_dir.display())),
        ];
        source.write_git_directory(&self.private_dir, commit, lfs_config, Some(driver_sandbox))?;

        if has_index {
            fs::rename(saved_index, index)?;
        }
        Ok(())
    }

    /// Makes the index and the tracked files match a commit or a git tree. HEAD does not move.
    pub async fn check_out(&self, commit_or_tree: &str) -> Result<()> {
        self.git.run(&["read-tree", "--reset", "-u", commit_or_tree]).await?;
        Ok(())
    }

    /// Removes every file that is not in the index, whether git ignores it or not, except those in `keep`.
    pub async fn remove_untracked(&self, keep: &BTreeSet<PathBuf>) -> Result<()> {
        let mut pending = self.git.list_paths(&["ls-files", "--others", "--directory", "-z"]).await?;
        while let Some(path) = pending.pop() {
            let path = without_trailing_slash(&path);
            if path.ancestors().any(|ancestor| keep.contains(ancestor)) {
                continue;
            }

            // The paths inside a folder sort directly after the folder.
            let contains_kept_path = keep.range(path.clone()..).next().is_some_and(|next| next.starts_with(&path));
            if contains_kept_path {
                for entry in fs::read_dir(self.tree.join(&path))? {
                    pending.push(path.join(entry?.file_name()));
                }
            } else {
                files::remove(&self.tree.join(path))?;
            }
        }
        Ok(())
    }
}

/// Undoes the damage to a tracked folder that git would not notice or could not undo.
fn repair_folder(folder: &Path, last_reset: Option<&Metadata>) -> io::Result<()> {
    // Git creates a folder that is missing.
    let Ok(metadata) = fs::symlink_metadata(folder) else { return Ok(()) };
    if !metadata.is_dir() {
        return files::remove(folder);
    }

    add_permissions(folder, &metadata, 0o700)?;
    files::remove(&folder.join(".git"))?;
    if last_reset.is_none_or(|last_reset| has_changed_since(&metadata, last_reset)) {
        remove_special_files(folder)?;
    }
    Ok(())
}

fn has_changed_since(folder: &Metadata, last_reset: &Metadata) -> bool {
    (folder.ctime(), folder.ctime_nsec()) >= (last_reset.ctime(), last_reset.ctime_nsec())
}

/// Removes sockets and pipes. Git does not list them, and a stale one would keep the next task's server from starting.
fn remove_special_files(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let file_type = entry.file_type()?;
        if !file_type.is_file() && !file_type.is_dir() && !file_type.is_symlink() {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
