//! Notices when another tool changes git's hooks, and restores the guards.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;
use crewbus_repo::Project;

use super::{GitHook, restore};

/// Watches the hooks of one worktree. It runs git only after a file has changed, so it can be called several times a
/// second.
#[derive(Default)]
pub struct HooksWatcher {
    hooks_directory: Option<PathBuf>,
    /// The version of each watched file when it was last looked at, or `None` if it was missing.
    versions: Vec<Option<FileVersion>>,
}

impl HooksWatcher {
    pub fn restore_if_changed(&mut self, project: &Project) -> Result<()> {
        let mut files = vec![project.init_record_path(), project.common_dir.join("config")];
        if let Some(directory) = &self.hooks_directory {
            files.extend(GitHook::ALL.map(|hook| directory.join(hook.name())));
        }

        // The versions are read before restoring, so that a change made during it is seen next time.
        let versions: Vec<_> = files.iter().map(|file| FileVersion::of(file)).collect();
        if versions != self.versions {
            self.versions = versions;
            self.hooks_directory = restore(project)?;
        }
        Ok(())
    }
}

#[derive(PartialEq)]
struct FileVersion {
    modified: SystemTime,
    size_bytes: u64,
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        Some(Self { modified: metadata.modified().ok()?, size_bytes: metadata.len() })
    }
}
