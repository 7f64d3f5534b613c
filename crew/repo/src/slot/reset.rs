//! Returns a slot to a clean checkout of a commit, whatever the last command did to it.

use std::{fs, path::Path, time::SystemTime};

use anyhow::{Context, Result, ensure};
use crewbus_exec::files;
use crewbus_protocol::task::Commit;

use super::{
    LOCK_FILE, Slot,
    agent_repository::COPIES_FOLDER,
    filesystem::{make_writable, move_aside},
    state::{STATE_FILE, SlotState},
};
use crate::config::Config;

impl Slot {
    /// Checks out `commit`, restores what `setup` made, and removes everything else.
    ///
    /// If that fails, the slot is wiped and it is tried once more. The working tree has no `.git` until
    /// [`Self::prepare_agent_git`] or [`Self::resume`] is called.
    pub async fn reset(&self, commit: &Commit, config: &Config) -> Result<()> {
        ensure!(self.is_intact(), "the slot {} has been removed", self.paths.root.display());
        if let Err(error) = self.paths.wait_until_idle().await {
            return Err(self.abandon(error));
        }
        // `last_used` reads this time.
        self.lock.set_modified(SystemTime::now())?;

        let Err(error) = self.try_reset(commit, config).await else { return Ok(()) };
        tracing::debug!("{} cannot be reset, so it is rebuilt: {error:#}", self.paths.root.display());
        self.checkout.fetch_missing(commit).await;
        if let Err(error) = self.wipe() {
            return Err(self.abandon(error));
        }
        self.try_reset(commit, config).await.with_context(|| format!("{} cannot be checked out", commit.short()))
    }

    async fn try_reset(&self, commit: &Commit, config: &Config) -> Result<()> {
        for folder in [self.paths.tree(), self.paths.home(), self.paths.scratch()] {
            fs::create_dir_all(&folder)?;
            make_writable(&folder)?;
        }
        self.remove_agent_git_directories()?;
        files::remove(&self.paths.root.join(COPIES_FOLDER))?;
        self.restore_setup().await?;

        let driver_sandbox = self.driver_sandbox(config).await?;
        let setup_paths = self.setup_paths_in(Path::new(""));
        self.checkout.reset(commit, &driver_sandbox, &setup_paths).await?;
        // The last commit may have tracked one of those paths, which git has then just deleted.
        if !setup_paths.is_empty() && self.restore_setup().await? {
            self.checkout.check_out(commit.as_str()).await?;
        }
        Ok(())
    }

    /// Checks out the submodules, and writes the agent's git directories at the commit that is checked out.
    pub async fn prepare_agent_git(&self, config: &Config) -> Result<()> {
        self.check_out_submodules(config).await?;
        self.write_agent_git_directories().await
    }

    /// Deletes everything in the slot except the lock file, which another process may have open.
    pub(super) fn wipe(&self) -> Result<()> {
        // The state goes first, so that an interrupted wipe leaves nothing that looks like a finished setup.
        files::remove(&self.paths.root.join(STATE_FILE))?;
        *self.state.lock().expect("no holder panics") = SlotState::default();

        for entry in fs::read_dir(&self.paths.root)? {
            let path = entry?.path();
            if !path.ends_with(LOCK_FILE) {
                files::remove(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Moves aside a slot that cannot be cleaned, so that the next claim makes a new one. Returns the error to report.
    fn abandon(&self, cause: anyhow::Error) -> anyhow::Error {
        match move_aside(&self.paths.root, &self.paths.root) {
            Ok(path) => cause.context(format!("the slot cannot be cleaned, so it was moved to {}", path.display())),
            Err(error) => cause.context(format!("{error:#}")),
        }
    }
}
