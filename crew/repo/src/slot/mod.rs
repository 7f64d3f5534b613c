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
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use anyhow::{Context, Result};
use crewbus_exec::{SlotPaths, files};
use crewbus_local::home::{try_lock, write_private};
use crewbus_protocol::{Fence, Name, TaskId, task::Commit};
use serde::{Deserialize, Serialize};

pub use self::{
    attempt::{PreviousWork, SavedWork},
    handover::Handover,
    merge::Conflict,
    setup::{SetupInputs, SetupOutcome},
};
use self::{checkout::Checkout, setup::SetupRecord, snapshot::Snapshot, submodules::Submodule};
use crate::{Project, config::Config, git::Git};

const STATE_FILE: &str = "state.json";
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
        let Some(lock) = try_lock(&root.join("lock"))? else { return Ok(None) };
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

    /// Our own git, on the slot's tree.
    pub fn git(&self) -> &Git {
        &self.top.git
    }

    /// When the slot in this folder was last checked out.
    pub fn last_used(root: &Path) -> Option<SystemTime> {
        root.join("lock").metadata().and_then(|lock| lock.modified()).ok()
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
        self.paths.wait_until_idle().await?;
        self.lock.set_modified(SystemTime::now())?;
        let Err(error) = self.try_reset(commit, config).await else { return Ok(()) };
        tracing::debug!("{} is made anew: {error:#}", self.paths.root.display());
        self.top.fetch_missing(commit).await;
        self.discard()?;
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

    /// Throws the tree and the home away. What cannot be removed is put aside.
    fn discard(&self) -> Result<()> {
        self.forget_setup()?;
        for folder in [self.paths.tree(), self.paths.home(), self.paths.scratch(), self.top.private.clone()] {
            if files::remove(&folder).is_err() {
                let kept = self.put_aside(&folder)?;
                tracing::warn!("{} could not be removed, and is now {}", folder.display(), kept.display());
            }
        }
        Ok(())
    }

    fn put_aside(&self, folder: &Path) -> Result<PathBuf> {
        let kept =
            self.paths.root.with_added_extension(chrono::Utc::now().format("kept-%Y%m%d-%H%M%S%.6f").to_string());
        checkout::make_writable(folder)?;
        fs::rename(folder, &kept).with_context(|| format!("cannot move {} aside", folder.display()))?;
        Ok(kept)
    }

    /// Gives the tree its submodules, and a new git directory at the commit that is checked out. During an attempt
    /// that is on the attempt's branch.
    pub async fn provide_git(&self, config: &Config) -> Result<()> {
        self.withdraw_git()?;
        self.check_out_submodules(config).await?;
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
        self.project.git.set_ref(&format!("{PINS}/{}", self.number), commit).await
    }

    pub async fn unpin(&self) {
        self.project.git.delete_ref(&format!("{PINS}/{}", self.number)).await;
    }

    /// Its lock file stays, since another process may have it open.
    pub async fn remove(self) -> Result<()> {
        self.rescue().await?;
        self.unpin().await;
        if self.state().is_owners {
            let tree = self.paths.tree();
            self.project.git.run(&["worktree", "remove", "--force", &tree.to_string_lossy()]).await?;
        }
        for entry in fs::read_dir(&self.paths.root)? {
            let path = entry?.path();
            if !path.ends_with("lock") {
                files::remove(&path)?;
            }
        }
        places::free_number_of(&self.paths.root)
    }
}

/// The members of `paths` that are inside `folder`, as seen from there.
fn inside<'a>(folder: &Path, paths: impl IntoIterator<Item = &'a PathBuf>) -> BTreeSet<PathBuf> {
    paths.into_iter().filter_map(|path| path.strip_prefix(folder).ok()).map(Path::to_owned).collect()
}
