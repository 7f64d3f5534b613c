//! The git repository that a command runs in: its name, its settings and its base branch.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use anyhow::{Context, Result, bail};
use crewbus_local::files::{acquire_lock, is_locked, write_private};
use crewbus_protocol::{Repository, TaskId, task::Commit};
use serde::{Deserialize, Serialize};

use crate::{
    INTEGRATION_BRANCH,
    config::{self, Config},
    git::Git,
    refs, settings_file,
};

/// A file in the git directory that names the base branch. It counts only while a running crew holds its lock.
const PINNED_BASE_FILE: &str = "crewbus/base";
/// A file in the git directory that caches the id of the root commit.
const ROOT_COMMIT_FILE: &str = "crewbus/root";

/// A file that marks a git directory as a slot's.
///
/// It gives the `crewbus` commands that an agent runs there the facts that only the user's own repository knows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SlotMarker {
    pub repository: Repository,
    #[serde(rename = "base")]
    pub base_branch: String,
}

impl SlotMarker {
    const FILE_NAME: &str = "crewbus-slot.json";

    fn read(git_dir: &Path) -> Option<Self> {
        let bytes = fs::read(git_dir.join(Self::FILE_NAME)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    pub fn write(&self, git_dir: &Path) -> Result<()> {
        fs::write(git_dir.join(Self::FILE_NAME), serde_json::to_vec(self)?)?;
        Ok(())
    }
}

/// A git repository, as seen from one of its worktrees.
#[derive(Clone)]
pub struct Project {
    /// Runs git at the top of that worktree.
    pub git: Git,
    /// The `.git` directory that all the repository's worktrees share.
    pub common_dir: PathBuf,
    slot_marker: Option<SlotMarker>,
    /// The base branch for settings that name none. It is chosen at its first use.
    default_base_branch: OnceLock<String>,
    /// The base branch as it was last worked out, for use while the settings cannot be parsed.
    last_base_branch: Arc<Mutex<Option<String>>>,
    repository: OnceLock<Repository>,
}

impl Project {
    /// The repository that `directory` is in, if any.
    pub async fn containing(directory: &Path) -> Result<Option<Self>> {
        let args = ["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir"];
        let output = Git::at(directory).output(&args).await?;
        if !output.status.success() {
            return Ok(None);
        }
        let text = String::from_utf8_lossy(&output.stdout);
        let Some((worktree, common_dir)) = text.trim_end_matches('\n').split_once('\n') else { return Ok(None) };

        Ok(Some(Self {
            git: Git::at(Path::new(worktree)),
            common_dir: PathBuf::from(common_dir),
            slot_marker: SlotMarker::read(Path::new(common_dir)),
            default_base_branch: OnceLock::new(),
            last_base_branch: Arc::default(),
            repository: OnceLock::new(),
        }))
    }

    /// The repository that the current directory is in, if any.
    pub async fn current() -> Result<Option<Self>> {
        Self::containing(&std::env::current_dir()?).await
    }

    /// Like [`Self::current`], but it is an error if there is none.
    pub async fn require_current() -> Result<Self> {
        Self::current().await?.context("this is not in a git repository; go to the project's directory")
    }

    /// Whether this is a slot's throwaway copy of the repository, whose branches and hooks need no guarding.
    pub fn is_slot(&self) -> bool {
        self.slot_marker.is_some()
    }

    /// The user's own working tree: the folder that holds the shared `.git`, or else the worktree that we are in.
    pub fn main_worktree(&self) -> &Path {
        match self.common_dir.parent() {
            Some(parent) if self.common_dir.ends_with(".git") => parent,
            _ => &self.git.directory,
        }
    }

    /// The file in which `crewbus init` records its changes, so that `init --undo` can reverse them.
    pub fn init_record_path(&self) -> PathBuf {
        self.common_dir.join("crewbus/attached.json")
    }

    /// The folder that holds the output of a task's attempts, in one file for each fence.
    pub fn log_directory(&self, id: &TaskId) -> PathBuf {
        self.common_dir.join("crewbus/logs").join(refs::encode_task_id(id))
    }

    /// The settings as they are on disk in the user's own working tree, committed or not.
    ///
    /// The base branch, the repository's name and the workers are read from these. Checks, `setup` and the sandbox are
    /// read from the committed settings.
    pub fn draft_config(&self) -> Result<Config> {
        let bytes = settings_file::read(&self.main_worktree().join(config::PATH))?;
        Ok(Config::parse(&bytes)?)
    }

    /// The settings in one commit of the base branch. An agent's change to them has no effect until the user merges it.
    pub async fn config_at(&self, base: &Commit) -> Result<Config> {
        let bytes = self.git.file_at(base, config::PATH).await?.unwrap_or_default();
        Ok(Config::parse(&bytes)?)
    }

    /// The settings at the tip of the base branch.
    pub async fn committed_config(&self) -> Result<Config> {
        self.config_at(&self.base_commit().await?).await
    }

    /// The tip of the base branch.
    pub async fn base_commit(&self) -> Result<Commit> {
        let branch = self.base_branch()?;
        if let Some(tip) = Git::at(&self.common_dir).resolve_commit(&branch).await? {
            return Ok(tip);
        }
        if self.default_base_branch.get().is_some() {
            bail!("your branch has no commit; make one first");
        }
        bail!("base = {branch:?} in {} names no branch of this repository", config::PATH)
    }

    /// The name of the base branch: the setting `base`, or else the default.
    ///
    /// While the settings cannot be parsed it keeps its last answer, so a half-edited file does not stop the crew.
    pub(crate) fn base_branch(&self) -> Result<String> {
        if let Some(marker) = &self.slot_marker {
            return Ok(marker.base_branch.clone());
        }
        let mut last_branch = self.last_base_branch.lock().expect("no holder panics");
        let branch = match self.draft_config() {
            Ok(Config { base: Some(branch), .. }) => branch,
            Ok(_) => self.default_base_branch()?,
            Err(error) => last_branch.clone().or_else(|| self.pinned_base_branch()).ok_or(error)?,
        };
        *last_branch = Some(branch.clone());
        Ok(branch)
    }

    /// The branch that the running crew has pinned, or else the one that was checked out when this was first called.
    fn default_base_branch(&self) -> Result<String> {
        let head = fs::read_to_string(self.common_dir.join("HEAD"))?;
        let checked_out = match head.trim().strip_prefix("ref: ") {
            // A repository in the reftable format has only a placeholder in that file.
            Some(name) if !name.ends_with("/.invalid") => name,
            _ => "HEAD",
        };

        let branch = self
            .default_base_branch
            .get_or_init(|| self.pinned_base_branch().unwrap_or_else(|| checked_out.to_owned()));
        if branch.starts_with("refs/heads/crew/") {
            bail!(
                "the crew's own branch is checked out; switch back to yours, or put base = \"YOUR-BRANCH\" in {}",
                config::PATH
            );
        }
        Ok(branch.clone())
    }

    fn pinned_base_branch(&self) -> Option<String> {
        let path = self.common_dir.join(PINNED_BASE_FILE);
        if is_locked(&path) { fs::read_to_string(&path).ok() } else { None }
    }

    /// Makes every process use the present base branch, whatever the user checks out, while the returned file is open.
    pub fn pin_base_branch(&self) -> Result<File> {
        let path = self.common_dir.join(PINNED_BASE_FILE);
        write_private(&path, &self.base_branch()?)?;
        acquire_lock(&path)
    }

    /// The short names of the branches that only the Chief and the judges may move. The base branch comes first.
    pub async fn guarded_branches(&self) -> Vec<String> {
        let mut branches = Vec::new();
        if let Some(base) = self.base_branch_to_guard().await {
            let base = base.trim_start_matches("refs/heads/");
            if base != "HEAD" {
                branches.push(base.to_owned());
            }
            // A base such as origin/main stands for the local branch too.
            if let Some(local) = base.strip_prefix("origin/") {
                branches.push(local.to_owned());
            }
        }
        branches.push(INTEGRATION_BRANCH.to_owned());
        branches
    }

    /// Tries each source of the base branch's name in turn, since an error in the settings must not lift the guard.
    async fn base_branch_to_guard(&self) -> Option<String> {
        if let Ok(Config { base: Some(branch), .. }) = self.draft_config() {
            return Some(branch);
        }
        if let Ok(Some(head)) = Git::at(&self.common_dir).resolve_commit("HEAD").await
            && let Ok(Config { base: Some(branch), .. }) = self.config_at(&head).await
        {
            return Some(branch);
        }
        self.base_branch().ok()
    }

    /// The name by which the bus knows this repository. All its worktrees and clones have the same one.
    ///
    /// It is the setting `repository`, or else the id of the root commit. The first answer is cached.
    pub async fn repository(&self) -> Result<Repository> {
        if let Some(cached) = self.repository.get() {
            return Ok(cached.clone());
        }
        if let Some(marker) = &self.slot_marker {
            return Ok(marker.repository.clone());
        }
        let repository = match self.draft_config()?.repository {
            Some(configured) => configured,
            None => self.name_from_root_commit().await?,
        };
        Ok(self.repository.get_or_init(|| repository).clone())
    }

    async fn name_from_root_commit(&self) -> Result<Repository> {
        // Finding the root commit walks the whole history, so the answer is cached on disk.
        let cache = self.common_dir.join(ROOT_COMMIT_FILE);
        if let Ok(text) = fs::read_to_string(&cache)
            && let Ok(name) = text.parse()
        {
            return Ok(name);
        }

        let base = self.base_commit().await?;
        if self.common_dir.join("shallow").exists() {
            bail!(
                "a shallow clone lacks the root commit that identifies the repository; \
                 put repository = \"NAME\" in {}, in every clone",
                config::PATH
            );
        }
        let root = self.git.run(&["rev-list", "--first-parent", "--max-parents=0", base.as_str(), "--"]).await?;
        // In a read-only repository this fails, and the root commit is looked up again next time.
        _ = write_private(&cache, &root);
        root.parse().map_err(anyhow::Error::msg)
    }
}
