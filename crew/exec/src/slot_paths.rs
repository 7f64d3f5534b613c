//! The folders and files of a slot.

use std::{
    fs::{File, TryLockError},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

/// How long to wait for a slot's earlier processes to end. A killed process can take a while, as when it is waiting
/// for a slow disk.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The paths of one slot. A process there can write inside `tree`, `home` and `scratch`, but cannot replace those
/// folders themselves.
#[derive(Clone, Debug)]
pub struct SlotPaths {
    pub root: PathBuf,
}

impl SlotPaths {
    /// The working tree.
    pub fn tree(&self) -> PathBuf {
        self.root.join("tree")
    }

    /// `HOME` in the sandbox.
    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    /// The files of one process, such as its input and its harness's settings.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    /// `CREWBUS_HOME` in the sandbox.
    pub fn crewbus_home(&self) -> PathBuf {
        self.scratch().join("crewbus")
    }

    /// The last folder on the sandbox's `PATH`. It holds a link to the crewbus program.
    pub(crate) fn bin(&self) -> PathBuf {
        self.scratch().join("bin")
    }

    /// `PYENV_HOOK_PATH` in the sandbox.
    pub(crate) fn pyenv_hooks(&self) -> PathBuf {
        self.scratch().join("pyenv.d")
    }

    /// A file that is locked while any process is running in the slot.
    pub fn running_lock(&self) -> PathBuf {
        self.root.join("running.lock")
    }

    /// Waits until no process is running in the slot.
    pub async fn wait_until_idle(&self) -> Result<()> {
        let lock = File::create(self.running_lock())?;
        let started_at = Instant::now();
        while let Err(error) = lock.try_lock() {
            let should_retry = matches!(error, TryLockError::WouldBlock) && started_at.elapsed() < IDLE_TIMEOUT;
            ensure!(should_retry, "an earlier command is still running in {}", self.root.display());
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(lock.unlock()?)
    }
}
