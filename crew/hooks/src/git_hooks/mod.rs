//! Puts the guards in git's hooks, keeps them there, and takes them out.
//!
//! Other tools want the same files. husky sets `core.hooksPath` and rewrites that directory at each `npm install`.
//! lefthook and pre-commit rename a hook that is not theirs, overwrite one that is, and refuse to install while
//! `core.hooksPath` is set, which rules out a directory of our own. So we let each tool write what it wants, and then
//! add our lines again.

mod directory;
mod script;
mod watcher;

use std::{fs::File, path::PathBuf, str::FromStr};

use anyhow::{Context, Result};
use crewbus_local::files::acquire_lock;
use crewbus_repo::{Project, block_on};

pub(crate) use self::{
    directory::{HooksDirectory, Scope},
    watcher::HooksWatcher,
};

/// The git hooks to which we add lines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GitHook {
    PreCommit,
    PrePush,
    ReferenceTransaction,
    /// This one guards nothing, but restores the others. Hook managers leave it alone, and git runs it before
    /// `pre-commit`.
    PostIndexChange,
}

impl GitHook {
    const ALL: [Self; 4] = [Self::PreCommit, Self::PrePush, Self::ReferenceTransaction, Self::PostIndexChange];

    /// The name of its file, which is also the argument of `crewbus git-hook`.
    fn name(self) -> &'static str {
        match self {
            Self::PreCommit => "pre-commit",
            Self::PrePush => "pre-push",
            Self::ReferenceTransaction => "reference-transaction",
            Self::PostIndexChange => "post-index-change",
        }
    }
}

impl FromStr for GitHook {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let hook = Self::ALL.into_iter().find(|hook| hook.name() == name);
        hook.with_context(|| format!("use one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// Takes the lock that any process must hold while it changes the hooks. Without it, a session could restore the lines
/// that `init --undo` is removing.
pub(crate) fn lock(project: &Project) -> Result<File> {
    acquire_lock(&project.common_dir.join("crewbus/hooks.lock"))
}

/// Puts back the guards that another tool has overwritten in the current directory's worktree. It does nothing outside
/// a project that `init` has attached.
pub fn restore_in_current_project() -> Result<()> {
    if let Ok(Some(project)) = block_on(Project::current) {
        restore(&project)?;
    }
    Ok(())
}

/// Puts back the guards that another tool has overwritten in this worktree. Returns the directory of the hooks, or
/// `None` if `init` has not attached the project.
pub(crate) fn restore(project: &Project) -> Result<Option<PathBuf>> {
    if !project.init_record_path().exists() {
        return Ok(None);
    }
    let directory = HooksDirectory::of_worktree(&project.git.directory, project)?;
    if directory.needs_restoring()? {
        let _lock = lock(project)?;
        // `init --undo` may have run while we waited for the lock.
        if !project.init_record_path().exists() {
            return Ok(None);
        }
        for change in directory.changes_to_add_guards()? {
            change.apply().with_context(|| format!("cannot restore the guard in {}", change.path.display()))?;
        }
    }
    Ok(Some(directory.path))
}
