//! Slots. A slot is a reusable working tree in which an attempt or a check runs.
//!
//! The working tree has two git directories:
//!
//! - The *agent's*, `tree/.git`, is written afresh before each use. The agent can change its settings and hooks, so
//!   crewbus never runs git with it.
//! - The *private* one, `git`, is the one that crewbus uses. The sandbox cannot reach it, and it writes its objects
//!   straight into the user's repository.
//!
//! The agent's commits are imported into the user's repository as plain objects, which git verifies.
//!
//! ```text
//! tree/             the working tree
//! git/              the private git directory
//! submodules/       the private git directory of each submodule
//! copies/           temporary copies of the agent's git directory
//! pristine/         a copy of what `setup` made
//! home/, scratch/   see `crewbus_exec::SlotPaths`
//! oversized/        the files of the last result that were too many or too large to store
//! state.json        see `SlotState`
//! lock              locked by the one process that uses the slot
//! ```
//!
//! An attempt goes through [`Slot::claim`], [`Slot::reset`], [`Slot::begin_setup`], [`Slot::resume`], [`Slot::launch`]
//! and [`Slot::save_work`].

mod agent_git_directory;
mod agent_repository;
mod apply;
mod checkout;
mod claim;
mod collect;
mod confinement;
mod eval_replay;
mod filesystem;
mod handover;
mod hook;
mod lfs;
mod locations;
mod old_worktree;
mod recovery;
mod reset;
mod resume;
mod save;
mod setup;
mod setup_cache;
mod setup_sources;
mod snapshot;
mod state;
mod submodules;
mod take;

use std::{
    fs::File,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use anyhow::{Result, ensure};
use crewbus_exec::{SlotPaths, files};
use crewbus_local::files::try_lock;
use crewbus_protocol::{Branch, Name, sha256, task::Commit};
use nix::sys::statvfs::statvfs;

use self::{checkout::Checkout, snapshot::Snapshot, state::SlotState};
pub use self::{
    handover::Handover,
    resume::{PreviousWork, TAKE_UP_SUBJECT},
    save::{SaveRequest, SavedWork},
    setup::{SetupInputs, SetupOutcome, SetupUse},
    state::Submodule,
};
use crate::{Project, git::Git};

/// A disk with less room than this counts as full.
const MIN_FREE_BYTES: u128 = 1024 * 1024;
const LOCK_FILE: &str = "lock";
/// The prefix of the ref with which each slot pins a commit.
const PIN_REFS: &str = "refs/crewbus/slots";

/// A slot that this process has locked.
pub struct Slot {
    pub paths: SlotPaths,
    /// The value of `CREWBUS_SLOT`, which is unique within a `CREWBUS_HOME`. It never changes, since `setup` may have
    /// written it into the files that it made.
    number: u32,
    project: Project,
    /// The base branch of the work in the slot, if that is not the project's own.
    base: Mutex<Option<Branch>>,
    /// The agent under whose name commits are made here.
    agent: Name,
    /// The project's own files, as opposed to those of its submodules.
    checkout: Checkout,
    state: Mutex<SlotState>,
    /// It is used on blocking threads. The lock also keeps a canceled job there from overlapping the next.
    snapshot: Arc<Mutex<Snapshot>>,
    lock: File,
}

impl Slot {
    /// Locks the slot in the folder `root`. Returns `None` if another process has it.
    pub fn open(project: &Project, root: &Path, agent: &Name) -> Result<Option<Self>> {
        let Some(lock) = try_lock(&root.join(LOCK_FILE))? else { return Ok(None) };
        let paths = SlotPaths { root: root.to_owned() };
        Ok(Some(Self {
            number: locations::slot_number(root)?,
            project: project.clone(),
            base: Mutex::default(),
            agent: agent.clone(),
            checkout: Checkout::new(paths.tree(), root.join("git"), project.common_dir.clone(), agent),
            state: Mutex::new(SlotState::read(root)),
            snapshot: Arc::new(Mutex::new(Snapshot::new(root))),
            paths,
            lock,
        }))
    }

    /// Says which branch the next work in the slot is for.
    pub fn use_base(&self, base: &Branch) {
        *self.base.lock().expect("no holder panics") = Some(base.clone());
    }

    /// The project, with the base branch of the work in the slot.
    fn project_on_base(&self) -> Project {
        match &*self.base.lock().expect("no holder panics") {
            Some(base) => self.project.on_branch(base),
            None => self.project.clone(),
        }
    }

    /// Fails if the disk that holds the slot is full. A command that has failed there is then not at fault.
    pub fn require_free_space(&self) -> Result<()> {
        for folder in [&self.paths.root, &self.project.common_dir] {
            let disk = statvfs(folder)?;
            let free_bytes = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
            ensure!(
                disk.blocks() == 0 || free_bytes >= MIN_FREE_BYTES,
                "the disk that holds {} is full",
                folder.display()
            );
        }
        Ok(())
    }

    /// False once the slot's folder has been removed or moved aside. The caller then has to claim another slot.
    pub fn is_intact(&self) -> bool {
        let Ok(held_lock) = self.lock.metadata() else { return false };
        let Ok(lock_on_disk) = self.paths.root.join(LOCK_FILE).metadata() else { return false };
        held_lock.ino() == lock_on_disk.ino()
    }

    /// When the slot in the folder `root` was last reset.
    pub fn last_used(root: &Path) -> Option<SystemTime> {
        root.join(LOCK_FILE).metadata().and_then(|lock| lock.modified()).ok()
    }

    /// Runs git on the slot's working tree, with the private git directory.
    pub fn git(&self) -> &Git {
        &self.checkout.git
    }

    /// The commit that is checked out, according to the private git directory.
    pub fn head(&self) -> Result<Commit> {
        self.checkout.head()
    }

    /// Whether the working tree has an attempt's unsaved work, as it does from [`Self::resume`] until that is saved.
    pub fn has_attempt(&self) -> bool {
        self.state().attempt.is_some()
    }

    /// Keeps `git gc` from deleting a commit that only this slot needs.
    pub async fn pin(&self, commit: &Commit) -> Result<()> {
        self.project.git.set_ref(&self.pin_ref(), commit).await
    }

    pub async fn unpin(&self) {
        self.project.git.delete_ref(&self.pin_ref()).await;
    }

    fn pin_ref(&self) -> String {
        format!("{PIN_REFS}/{}", self.number)
    }

    fn state(&self) -> SlotState {
        self.state.lock().expect("no holder panics").clone()
    }

    /// Applies a change to the state, and writes the state to disk if that made a difference.
    fn update_state(&self, change: impl FnOnce(&mut SlotState)) -> Result<()> {
        let mut state = self.state.lock().expect("no holder panics");
        let before = state.clone();
        change(&mut state);
        if *state != before {
            state.write(&self.paths.root)?;
        }
        Ok(())
    }

    /// Whether the working tree has a folder at this path, with no symbolic link on the way to it.
    fn has_folder(&self, path: &Path) -> bool {
        files::is_directory_under(&self.checkout.tree, path)
    }

    /// A submodule's files. Returns `None` if its commit could not be found, so that it was left empty.
    fn submodule_checkout(&self, submodule: &Submodule) -> Option<Checkout> {
        let source = submodule.source.clone()?;
        let path_hash = sha256(submodule.path.as_os_str().as_encoded_bytes());
        let private_dir = self.paths.root.join("submodules").join(&path_hash[..16]);
        Some(Checkout::new(self.checkout.tree.join(&submodule.path), private_dir, source, &self.agent))
    }

    /// Like [`Self::submodule_checkout`], but also `None` if a command has removed or replaced the submodule's folder.
    fn existing_submodule_checkout(&self, submodule: &Submodule) -> Option<Checkout> {
        if self.has_folder(&submodule.path) { self.submodule_checkout(submodule) } else { None }
    }
}
