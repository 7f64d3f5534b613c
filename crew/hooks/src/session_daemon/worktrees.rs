//! Caches what the daemon knows about each worktree that the session works in, because asking git is slow.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use crewbus_protocol::{Repository, lease::EditLocation};
use crewbus_repo::{Project, block_on, config::Config};

use crate::git_hooks::HooksWatcher;

pub struct Worktree {
    pub project: Project,
    pub repository: Repository,
    pub location: EditLocation,
    committed_config: Config,
}

impl Worktree {
    /// `top` is the worktree's top directory.
    fn read(top: &Path) -> Option<Self> {
        block_on(async || {
            let project = Project::containing(top).await.ok()??;
            let committed_config = project.committed_config().await.unwrap_or_default();
            let repository = project.repository().await.ok()?;
            let location = project.worktree_location();
            Some(Self { project, repository, location, committed_config })
        })
    }

    /// Whether `test` holds for the committed settings, or for those on disk. So a guard counts as soon as it is added,
    /// and an uncommitted edit cannot remove one.
    pub fn either_config(&self, test: impl Fn(&Config) -> bool) -> bool {
        test(&self.committed_config) || self.project.draft_config().is_ok_and(|draft| test(&draft))
    }
}

/// The worktrees that have been seen so far. Both maps are keyed by the top directory.
#[derive(Default)]
pub struct Worktrees {
    known: HashMap<PathBuf, Rc<Worktree>>,
    watchers: HashMap<PathBuf, HooksWatcher>,
}

impl Worktrees {
    /// The worktree that a path is in. Returns `None` outside a repository, and in one that has no commit.
    pub fn containing(&mut self, path: &Path) -> Option<Rc<Worktree>> {
        let top = path.ancestors().find(|ancestor| ancestor.join(".git").exists())?;
        if !self.known.contains_key(top) {
            self.known.insert(top.to_owned(), Rc::new(Worktree::read(top)?));
        }
        self.known.get(top).cloned()
    }

    /// Puts back the guards that a hook manager or Git LFS has overwritten.
    pub fn restore_guards(&mut self) {
        for (top, worktree) in &self.known {
            let watcher = self.watchers.entry(top.clone()).or_default();
            if let Err(error) = watcher.restore_if_changed(&worktree.project) {
                tracing::warn!("{error:#}");
            }
        }
    }

    /// Reads each worktree again. One that can no longer be read keeps its old values.
    pub fn refresh(&mut self) {
        for (top, worktree) in &mut self.known {
            if let Some(fresh) = Worktree::read(top) {
                *worktree = Rc::new(fresh);
            }
        }
    }
}
