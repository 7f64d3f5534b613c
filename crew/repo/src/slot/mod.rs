//! Slots: where an attempt or a check runs.
//!
//! A slot's working tree has two git directories. The agent's, `tree/.git`, is written afresh before each use. Its
//! settings and hooks are the agent's to change, so our own git never runs with it. Ours, `git`, is outside the
//! sandbox's reach, and stores what it makes straight in the owner's repository. The agent's commits cross over as
//! plain objects, which git verifies.
//!
//! ```text
//! tree/        the working tree       home/, scratch/   see `crewbus_exec::SlotPaths`
//! git/         our git directory      pristine/         a copy of what `setup` made
//! state.json   see `State`            lock              held by the one process that uses the slot
//! ```

mod agent_repository;
mod attempt;
mod checkout;
mod collect;
mod confinement;
mod git_directory;
mod handover;
mod merge;
mod places;
mod setup;
mod snapshot;
mod submodules;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::{SlotPaths, files};
use crewbus_local::home::{try_lock, write_private};
use crewbus_protocol::{Fence, Name, TaskId, task::Commit};
use serde::{Deserialize, Serialize};

pub use self::{
    attempt::{PreviousWork, SavedWork},
    handover::Handover,
    merge::Conflict,
    setup::{SetupInputs, SetupOutcome},
    submodules::Submodule,
};
use self::{checkout::Checkout, setup::SetupRecord, snapshot::Snapshot};
use crate::{Project, config::Config, git::Git};

const STATE_FILE: &str = "state.json";
const LOCK_FILE: &str = "lock";
const PINS: &str = "refs/crewbus/slots";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct AttemptId {
    task: TaskId,
    fence: Fence,
}

/// What the next process to use the slot has to know.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// The attempt whose work is in the tree, and is not yet saved for good.
    attempt: Option<AttemptId>,
    /// The submodules as they were given to the last command, each before those inside it.
    submodules: Vec<Submodule>,
    setup: Option<SetupRecord>,
    /// The tree is now a worktree of the owner's repository.
    is_owners: bool,
}

impl State {
    fn read(root: &Path) -> Self {
        fs::read(root.join(STATE_FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }
}

pub struct Slot {
    pub paths: SlotPaths,
    /// No other slot of this home has it. It stays with the slot, since `setup` may have built it in.
    pub number: u32,
    project: Project,
    /// Who commits here.
    name: Name,
    top: Checkout,
    state: Mutex<State>,
    /// It is used on other threads, where the lock also keeps a canceled job from overlapping the next.
    snapshot: Arc<Mutex<Snapshot>>,
    lock: File,
}

impl Slot {
    /// A slot of this agent's that nobody is using. It is reused from task to task, and by one process at a time.
    pub async fn claim(project: &Project, name: &Name) -> Result<Self> {
        let directory = project.slots_directory()?;
        for n in 1.. {
            let root = directory.join(if n == 1 { name.to_string() } else { format!("{name}.{n}") });
            if root.exists() && !root.is_dir() {
                put_aside(&root, &root)?;
            }
            if let Some(slot) = Self::open(project, &root, name)?
                && !slot.is_handed_over()
            {
                slot.rescue().await?;
                return Ok(slot);
            }
        }
        unreachable!("numbers never end")
    }

    /// The one in this folder, unless another process has it.
    pub fn open(project: &Project, root: &Path, name: &Name) -> Result<Option<Self>> {
        let Some(lock) = try_lock(&root.join(LOCK_FILE))? else { return Ok(None) };
        let paths = SlotPaths { root: root.to_owned() };
        Ok(Some(Self {
            number: places::number_of(root)?,
            project: project.clone(),
            name: name.clone(),
            top: Checkout::new(paths.tree(), root.join("git"), project.common.clone(), name),
            state: Mutex::new(State::read(root)),
            snapshot: Arc::new(Mutex::new(Snapshot::new(root))),
            paths,
            lock,
        }))
    }

    /// False once its folder has been removed or put aside. Its user then has to claim another.
    pub fn is_intact(&self) -> bool {
        let held = self.lock.metadata();
        let on_disk = self.paths.root.join(LOCK_FILE).metadata();
        held.is_ok_and(|held| on_disk.is_ok_and(|on_disk| on_disk.ino() == held.ino()))
    }

    /// Our own git, on the slot's tree.
    pub fn git(&self) -> &Git {
        &self.top.git
    }

    /// When the slot in this folder was last checked out.
    pub fn last_used(root: &Path) -> Option<SystemTime> {
        root.join(LOCK_FILE).metadata().and_then(|lock| lock.modified()).ok()
    }

    fn state(&self) -> State {
        self.state.lock().expect("no holder panics").clone()
    }

    fn update(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state.lock().expect("no holder panics");
        let before = state.clone();
        change(&mut state);
        if *state != before {
            write_private(&self.paths.root.join(STATE_FILE), &serde_json::to_string(&*state)?)?;
        }
        Ok(())
    }

    /// Checks out `commit`, with what `setup` made as it left it, and nothing else. There is no `.git` in the tree
    /// until [`Self::provide_git`].
    pub async fn reset(&self, commit: &Commit, config: &Config) -> Result<()> {
        ensure!(self.is_intact(), "the slot {} has been removed", self.paths.root.display());
        self.paths.wait_until_idle().await.map_err(|error| self.abandon(error))?;
        self.lock.set_modified(SystemTime::now())?;
        let Err(error) = self.try_reset(commit, config).await else { return Ok(()) };
        tracing::debug!("{} is made anew: {error:#}", self.paths.root.display());
        self.top.fetch_missing(commit).await;
        self.discard().map_err(|error| self.abandon(error))?;
        self.try_reset(commit, config).await.with_context(|| format!("{} cannot be checked out", commit.short()))
    }

    async fn try_reset(&self, commit: &Commit, config: &Config) -> Result<()> {
        let root = &self.paths.root;
        for folder in [self.paths.tree(), self.paths.home(), self.paths.scratch()] {
            fs::create_dir_all(&folder)?;
            checkout::make_writable(&folder)?;
        }
        self.withdraw_git()?;
        files::remove(&root.join(agent_repository::COPY))?;
        self.restore_setup().await?;
        self.top.reset(commit, &self.driver_prefix(config).await?, &self.made_by_setup(Path::new(""))).await
    }

    /// Throws away all that is in the slot. Its lock file stays, since another process may have it open.
    fn discard(&self) -> Result<()> {
        // With the record gone first, a removal that is cut short leaves nothing that passes for a finished setup.
        files::remove(&self.paths.root.join(STATE_FILE))?;
        *self.state.lock().expect("no holder panics") = State::default();
        for entry in fs::read_dir(&self.paths.root)? {
            let path = entry?.path();
            if !path.ends_with(LOCK_FILE) {
                files::remove(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Puts aside a slot that cannot be cleaned, so that the next claim makes a new one in its place.
    fn abandon(&self, cause: anyhow::Error) -> anyhow::Error {
        match put_aside(&self.paths.root, &self.paths.root) {
            Ok(kept) => cause.context(format!("the slot cannot be cleaned, and is now {}", kept.display())),
            Err(error) => cause.context(format!("{error:#}")),
        }
    }

    /// Gives the tree its submodules, and a new git directory at the commit that is checked out. During an attempt
    /// that is on the attempt's branch.
    pub async fn provide_git(&self, config: &Config) -> Result<()> {
        self.check_out_submodules(config).await?;
        self.write_git_directories().await
    }

    async fn write_git_directories(&self) -> Result<()> {
        self.write_submodule_git_directories().await?;
        self.write_agent_git_directory().await
    }

    /// Removes the git directories that a command may have changed. Git would look into those of submodules.
    fn withdraw_git(&self) -> Result<()> {
        self.top.remove_git_directory(Path::new(""))?;
        for submodule in self.state().submodules {
            self.top.remove_git_directory(&submodule.path)?;
        }
        Ok(())
    }

    /// Keeps `git gc` from taking a commit that only this slot has a use for.
    pub async fn pin(&self, commit: &Commit) -> Result<()> {
        let name = format!("{PINS}/{}", self.number);
        self.project.remove_stale_lock(&name)?;
        self.project.git.set_ref(&name, commit).await
    }

    pub async fn unpin(&self) {
        self.project.git.delete_ref(&format!("{PINS}/{}", self.number)).await;
    }

    pub async fn remove(self) -> Result<()> {
        self.rescue().await?;
        self.unpin().await;
        if self.state().is_owners {
            let tree = self.paths.tree();
            self.project.git.run(&["worktree", "remove", "--force", &tree.to_string_lossy()]).await?;
        }
        self.discard()?;
        places::free_number_of(&self.paths.root)
    }
}

/// Moves a slot, or one of its folders, to a new name beside the slot, and gives that.
fn put_aside(slot: &Path, folder: &Path) -> Result<PathBuf> {
    let kept = slot.with_added_extension(chrono::Utc::now().format("kept-%Y%m%d-%H%M%S%.6f").to_string());
    checkout::make_writable(folder)?;
    fs::rename(folder, &kept).with_context(|| format!("cannot move {} aside", folder.display()))?;
    Ok(kept)
}

/// The members of `paths` that are inside `folder`, as seen from there.
fn inside<'a>(folder: &Path, paths: impl IntoIterator<Item = &'a PathBuf>) -> BTreeSet<PathBuf> {
    paths.into_iter().filter_map(|path| path.strip_prefix(folder).ok()).map(Path::to_owned).collect()
}
