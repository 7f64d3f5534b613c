//! What a process in a slot may use.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::{Confinement, Launch, Sandbox};
use crewbus_local::home::Home;

use super::{Slot, places};
use crate::{
    Project,
    config::Config,
    git::identity,
    sandbox_settings::{Purpose, SandboxChoice},
};

/// Git's own limit on repositories that borrow from each other in a chain.
const MAX_ALTERNATES_DEPTH: usize = 5;

impl Project {
    /// The sandbox that these settings ask for, proved on this machine.
    pub async fn sandbox(&self, committed: &Config) -> Result<Sandbox> {
        if SandboxChoice::read(committed, Purpose::Other)?.is_enabled {
            Sandbox::find(&places::root()?).await
        } else {
            Ok(Sandbox::OFF)
        }
    }

    /// The owner's working trees, and their git directory.
    fn private_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.own_tree().to_owned(), self.git.directory.clone(), self.common.clone()];
        for linked in fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten() {
            let link = fs::read_to_string(linked.path().join("gitdir")).unwrap_or_default();
            let link = linked.path().join(link.trim_end());
            paths.extend(link.parent().filter(|_| link.ends_with(".git")).map(Path::to_owned));
        }
        paths
    }
}

/// The stores that a git directory which borrows from `source` has to read.
fn object_stores(source: &Path) -> Vec<PathBuf> {
    let mut stores = vec![source.join("lfs/objects")];
    let mut layer = vec![source.join("objects")];
    for _ in 0..=MAX_ALTERNATES_DEPTH {
        let mut next = Vec::new();
        for store in &layer {
            let alternates = fs::read_to_string(store.join("info/alternates")).unwrap_or_default();
            next.extend(alternates.lines().filter(|line| !line.is_empty()).map(|line| store.join(line)));
        }
        stores.append(&mut layer);
        layer = next;
    }
    stores
}

impl Slot {
    async fn confinement(&self, purpose: Purpose, committed: &Config) -> Result<Confinement> {
        let SandboxChoice { has_network, access, .. } = SandboxChoice::read(committed, purpose)?;
        let mut hidden = self.project.private_paths();
        hidden.extend([Home::find()?.path().to_owned(), places::root()?]);
        let sandbox = self.project.sandbox(committed).await?;
        Ok(Confinement {
            sandbox,
            slot: self.paths.clone(),
            hidden,
            access,
            has_network,
            settings_table: purpose.table(),
        })
    }

    /// Begins the launch of a command here. It can read the repository's history only if the tree has a git directory.
    pub async fn launch(&self, purpose: Purpose, committed: &Config) -> Result<Launch> {
        let mut launch = Launch::new(self.confinement(purpose, committed).await?).await?;
        if self.top.tree.join(".git").exists() {
            let sources = self.state().submodules.into_iter().filter_map(|submodule| submodule.source);
            for source in sources.chain([self.project.common.clone()]) {
                launch.confinement.access.read.extend(object_stores(&source));
            }
        }
        for (name, value) in identity(&self.name) {
            launch.set_env(name, value);
        }
        // If the tree's git directory is gone, git must not look further up, where it might find the owner's.
        launch.set_env("GIT_CEILING_DIRECTORIES", &self.paths.root);
        launch.set_env("CREWBUS_SLOT", self.number.to_string());
        Ok(launch)
    }

    /// What our git puts before a filter or a merge driver, since those may run code from the tree.
    pub(super) async fn driver_prefix(&self, committed: &Config) -> Result<DriverPrefix> {
        Ok(DriverPrefix(self.confinement(Purpose::Other, committed).await?))
    }
}

/// Few repositories have a driver, so the words are worked out only for those.
pub(super) struct DriverPrefix(Confinement);

impl DriverPrefix {
    pub fn words(&self) -> Result<Vec<OsString>> {
        self.0.command_prefix()
    }
}
