//! The worktrees that a session works in. What is slow to learn about each is kept.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use crewbus_protocol::{Repository, lease::EditLocation};
use crewbus_repo::{Project, block_on, config::Config};

use crate::commands::harness::init::git_hooks::HooksWatcher;

pub struct Tree {
    pub project: Project,
    pub repository: Repository,
    pub place: EditLocation,
    committed: Config,
}

impl Tree {
    fn at(top: &Path) -> Option<Self> {
        block_on(async || Self::read(top).await)
    }

    async fn read(top: &Path) -> Option<Self> {
        let project = Project::containing(top).await.ok()??;
        let committed = project.committed_config().await.unwrap_or_default();
        Some(Self {
            repository: project.repository().await.ok()?,
            place: project.worktree_location(),
            project,
            committed,
        })
    }

    /// Asks the settings on disk and the committed ones, so that a new guard counts at once and an edit lifts none.
    pub fn is_set(&self, test: impl Fn(&Config) -> bool) -> bool {
        test(&self.committed) || self.project.draft_config().is_ok_and(|draft| test(&draft))
    }
}

/// By their top directories.
#[derive(Default)]
pub struct Trees {
    known: HashMap<PathBuf, Rc<Tree>>,
    watchers: HashMap<PathBuf, HooksWatcher>,
}

impl Trees {
    /// `None` outside a repository, and in one with no commit.
    pub fn containing(&mut self, path: &Path) -> Option<Rc<Tree>> {
        let top = path.ancestors().find(|above| above.join(".git").exists())?;
        if !self.known.contains_key(top) {
            self.known.insert(top.to_owned(), Rc::new(Tree::at(top)?));
        }
        self.known.get(top).cloned()
    }

    /// Puts back the guards that a hook manager or Git LFS has displaced.
    pub fn restore_guards(&mut self) {
        for (top, tree) in &self.known {
            let watcher = self.watchers.entry(top.clone()).or_default();
            if let Err(why) = watcher.restore_if_changed(&tree.project) {
                tracing::warn!("{why:#}");
            }
        }
    }

    pub fn refresh(&mut self) {
        for (top, tree) in &mut self.known {
            Tree::at(top).into_iter().for_each(|fresh| *tree = Rc::new(fresh));
        }
    }
}
