//! The git repository that a command runs in: its worktrees, its name and its settings.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, bail};
use crewbus_local::files::write_private;
use crewbus_protocol::{Branch, Repository, delegation::StackSummary, limits, sanitize_line, shorten, task::Commit};
use serde::{Deserialize, Serialize};

use crate::{
    config::{self, Config},
    git::Git,
    settings_file,
};

/// A file in the git directory that caches the id of the root commit.
const ROOT_COMMIT_FILE: &str = "crewbus/root";
/// A file in the git directory. It exists if another repository on the bus has the name of this one's folder.
const SHARED_NAME_FILE: &str = "crewbus/name-is-shared";

/// A file that marks a git directory as a slot's.
///
/// It gives the `crewbus` commands that an agent runs there the facts that only the user's own repository knows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SlotMarker {
    pub repository: Repository,
    pub repository_name: Option<String>,
    #[serde(rename = "base")]
    pub base_branch: Branch,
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
    /// The git directory of this worktree alone.
    pub(crate) git_dir: PathBuf,
    pub(crate) slot_marker: Option<SlotMarker>,
    /// Whether this worktree is the user's. If not, it may be an agent's, whose settings and branch do not count.
    pub(crate) is_users_worktree: bool,
    /// The base branch, once it no longer depends on what is checked out.
    pub(crate) fixed_base: Option<Branch>,
    repository: OnceLock<Repository>,
}

impl Project {
    /// The repository that `directory` is in, if any.
    pub async fn containing(directory: &Path) -> Result<Option<Self>> {
        if !directory.try_exists().with_context(|| format!("cannot read {}", directory.display()))? {
            return Ok(None);
        }
        let git = Git::at(directory);
        let args = ["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir", "--git-dir"];
        let output = git.output(&args).await?;
        if !output.status.success() {
            // The exit code is the same outside a worktree as for a real error, such as a mistake in git's settings.
            // For a worktree whose git directory has gone, git says "not a git repository: PATH".
            let complaint = String::from_utf8_lossy(&output.stderr);
            let means_no_worktree = ["not a git repository (or any", "must be run in a work tree"];
            if means_no_worktree.iter().any(|words| complaint.contains(words)) {
                return Ok(None);
            }
            return Err(git.command_error(&args, &output));
        }
        let text = String::from_utf8_lossy(&output.stdout);
        let [worktree, common_dir, git_dir] = text.lines().collect::<Vec<_>>()[..] else { return Ok(None) };

        Ok(Some(Self {
            git: Git::at(Path::new(worktree)),
            common_dir: PathBuf::from(common_dir),
            git_dir: PathBuf::from(git_dir),
            slot_marker: SlotMarker::read(Path::new(common_dir)),
            is_users_worktree: false,
            fixed_base: None,
            repository: OnceLock::new(),
        }))
    }

    /// Takes this worktree for the user's own, so that its settings and its branch count even if it is a linked one.
    pub fn as_users_worktree(self) -> Self {
        Self { is_users_worktree: true, ..self }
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

    /// The folder that holds the shared `.git`, or else the worktree that we are in.
    pub fn main_worktree(&self) -> &Path {
        match self.common_dir.parent() {
            Some(parent) if self.common_dir.ends_with(".git") => parent,
            _ => &self.git.directory,
        }
    }

    /// The worktree in which the user works: this one if it is known to be theirs, and otherwise the main one.
    pub fn users_worktree(&self) -> &Path {
        if self.is_users_worktree { &self.git.directory } else { self.main_worktree() }
    }

    /// Where the user keeps a file that git may not track. A linked worktree that lacks it uses the main one's.
    pub fn users_file(&self, path: &str) -> PathBuf {
        let own = self.users_worktree().join(path);
        if own.exists() { own } else { self.main_worktree().join(path) }
    }

    /// The file in which `crewbus init` records its changes, so that `init --undo` can reverse them.
    pub fn init_record_path(&self) -> PathBuf {
        self.common_dir.join("crewbus/attached.json")
    }

    /// The settings as they are on disk in the user's own working tree, committed or not.
    ///
    /// The repository's name and the workers are read from these. Checks, `setup` and the sandbox are read from the
    /// committed settings.
    pub fn draft_config(&self) -> Result<Config> {
        let bytes = settings_file::read(&self.users_file(config::PATH))?;
        Ok(Config::parse(&bytes)?)
    }

    /// The settings in one commit of the base branch. An agent's change to them has no effect until the user merges it.
    pub async fn config_at(&self, base: &Commit) -> Result<Config> {
        let bytes = self.git.file_at(base, config::PATH).await?.unwrap_or_default();
        Ok(Config::parse(&bytes)?)
    }

    /// What people call this repository: the setting `repository`, or else the name of its main folder.
    pub fn repository_name(&self) -> Option<String> {
        if let Some(marker) = &self.slot_marker {
            return marker.repository_name.clone();
        }
        if let Ok(Config { repository: Some(name), .. }) = self.draft_config() {
            return Some(name.to_string());
        }
        let folder = self.main_worktree();
        let mut name = PathBuf::from(folder.file_name()?);
        if self.common_dir.join(SHARED_NAME_FILE).exists()
            && let Some(parent) = folder.parent().and_then(Path::file_name)
        {
            name = Path::new(parent).join(name);
        }
        Some(shorten(&sanitize_line(name.display()), limits::MAX_REPOSITORY_NAME_CHARS))
    }

    /// If another repository's stack has this one's name, this one is from now on named with its parent folder too.
    pub async fn disambiguate_name(&self, stacks: &[StackSummary]) -> Result<()> {
        let repository = self.repository().await?;
        let name = self.repository_name();
        if stacks.iter().any(|stack| stack.id.repository != repository && stack.repository_name == name) {
            write_private(&self.common_dir.join(SHARED_NAME_FILE), "")?;
        }
        Ok(())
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

        // The main worktree decides, since a linked one may have a branch with another history, such as `gh-pages`.
        let revision = self.draft_config()?.base.unwrap_or_else(|| "HEAD".to_owned());
        let base = match Git::at(&self.common_dir).resolve_commit(&revision).await? {
            Some(commit) => commit,
            None => self.git.resolve_commit("HEAD").await?.context("your branch has no commit; make one first")?,
        };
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
