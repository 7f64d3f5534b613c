//! Sets up the sandbox and the environment for a process that runs in a slot.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::{Confinement, Launch, Relocation, Sandbox};
use crewbus_local::home::Home;

use super::{Slot, checkout::DriverSandbox, filesystem::entries_in, locations::slots_root};
use crate::{
    Project,
    config::Config,
    git::identity_variables,
    sandbox_settings::{EffectiveSandboxSettings, Purpose},
};

/// Those of these folders that the slot has come first on a command's `PATH`, as they do in a developer's shell.
const PROGRAM_FOLDERS: [&str; 2] = [".venv/bin", "node_modules/.bin"];
/// Git's own limit on a chain of repositories that each borrow objects from the next.
const MAX_ALTERNATES_DEPTH: usize = 5;

impl Project {
    /// The sandbox that the settings ask for, once it has been shown to work on this machine.
    pub async fn sandbox(&self, committed: &Config) -> Result<Sandbox> {
        if EffectiveSandboxSettings::resolve(&committed.sandbox, Purpose::Other)?.is_enabled {
            Sandbox::detect(&slots_root()?).await
        } else {
            Ok(Sandbox::OFF)
        }
    }

    fn all_worktrees(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.main_worktree().to_owned(), self.git.directory.clone()];
        // Each linked worktree has a file `worktrees/NAME/gitdir`, which holds the path of its `.git`.
        for record in entries_in(&self.common_dir.join("worktrees")) {
            let text = fs::read_to_string(record.join("gitdir")).unwrap_or_default();
            let dot_git = record.join(text.trim_end());
            if dot_git.ends_with(".git")
                && let Some(worktree) = dot_git.parent()
            {
                paths.push(worktree.to_owned());
            }
        }
        paths
    }
}

impl Slot {
    /// Prepares the launch of a command in this slot.
    ///
    /// The command can read the repository's history only if the working tree has a `.git`.
    pub async fn launch(&self, purpose: Purpose, committed: &Config) -> Result<Launch> {
        let confinement = self.confinement(purpose, committed).await?;
        let mut launch = Launch::new(confinement).await?;

        if self.checkout.tree.join(".git").exists() {
            let readable = &mut launch.confinement.access.read;
            for submodule in self.state().submodules {
                if let Some(source) = submodule.source {
                    readable.extend(object_stores(&source));
                }
            }
            readable.extend(object_stores(&self.project.common_dir));
        }

        let folders = PROGRAM_FOLDERS.iter().map(|folder| self.checkout.tree.join(folder));
        launch.extra_path = folders.filter(|folder| folder.is_dir()).collect();
        for (name, value) in identity_variables(&self.agent) {
            launch.set_env(name, value);
        }
        // If the agent's git directory is gone, git must not look further up, where it might find the user's.
        launch.set_env("GIT_CEILING_DIRECTORIES", &self.paths.root);
        launch.set_env("CREWBUS_SLOT", self.number.to_string());
        Ok(launch)
    }

    /// The sandbox in which git runs filters and merge drivers when crewbus calls it.
    pub(super) async fn driver_sandbox(&self, committed: &Config) -> Result<DriverSandbox> {
        Ok(DriverSandbox(self.confinement(Purpose::Other, committed).await?))
    }

    pub(super) fn relocation(&self) -> Relocation {
        Relocation::new(self.project.all_worktrees(), self.paths.tree())
    }

    async fn confinement(&self, purpose: Purpose, committed: &Config) -> Result<Confinement> {
        let settings = EffectiveSandboxSettings::resolve(&committed.sandbox, purpose)?;
        let mut hidden = self.project.all_worktrees();
        hidden.push(self.project.common_dir.clone());
        hidden.push(Home::find()?.path().to_owned());
        hidden.push(slots_root()?);
        let sandbox = self.project.sandbox(committed).await?;

        Ok(Confinement {
            sandbox,
            slot: self.paths.clone(),
            hidden_paths: hidden,
            relocation: self.relocation(),
            access: settings.access,
            has_network: settings.has_network,
            settings_table: purpose.table_name(),
        })
    }
}

/// The folders that git must read to borrow from `source_dir`: its objects, its LFS files, and what it borrows itself.
fn object_stores(source_dir: &Path) -> Vec<PathBuf> {
    let mut stores = vec![source_dir.join("lfs/objects")];
    let mut level = vec![source_dir.join("objects")];
    for _ in 0..=MAX_ALTERNATES_DEPTH {
        let mut next_level = Vec::new();
        for store in level {
            let alternates = fs::read_to_string(store.join("info/alternates")).unwrap_or_default();
            next_level.extend(alternates.lines().filter(|line| !line.is_empty()).map(|line| store.join(line)));
            stores.push(store);
        }
        level = next_level;
    }
    stores
}
