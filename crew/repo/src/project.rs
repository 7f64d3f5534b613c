//! The git repository that a command is run in: its name, its settings and the owner's branch.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use anyhow::{Context, Result, bail};
use crewbus_local::home::{is_locked, locked, write_private};
use crewbus_protocol::{Repository, TaskId, task::Commit};
use serde::{Deserialize, Serialize};

use crate::{
    INTEGRATION,
    config::{self, Config, read_settings},
    git::Git,
    refs,
};

const PIN: &str = "crewbus/base";

/// Tells a command that an agent runs in a slot what it cannot find out from the slot's own git directory.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SlotMarker {
    pub repository: Repository,
    pub base: String,
}

impl SlotMarker {
    /// In the git directory.
    pub const FILE: &str = "crewbus-slot.json";
}

#[derive(Clone)]
pub struct Project {
    /// At the top of the working tree that we are in.
    pub git: Git,
    /// The `.git` directory that all the repository's worktrees share.
    pub common: PathBuf,
    marker: Option<SlotMarker>,
    branch: OnceLock<String>,
    /// The name of the user's branch when the settings could last be read.
    last_base: Arc<Mutex<Option<String>>>,
    repository: OnceLock<Repository>,
}

impl Project {
    /// The repository that `directory` is in, if any.
    pub async fn containing(directory: &Path) -> Result<Option<Self>> {
        let args = ["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir"];
        let output = Git::at(directory).output(&args).await?;
        let text = String::from_utf8_lossy(&output.stdout);
        let Some((top, common)) = text.trim_end_matches('\n').split_once('\n').filter(|_| output.status.success())
        else {
            return Ok(None);
        };
        let common = PathBuf::from(common);
        let marker = fs::read(common.join(SlotMarker::FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(Some(Self {
            git: Git::at(Path::new(top)),
            common,
            marker,
            branch: OnceLock::new(),
            last_base: Arc::default(),
            repository: OnceLock::new(),
        }))
    }

    pub async fn here() -> Result<Option<Self>> {
        Self::containing(&std::env::current_dir()?).await
    }

    pub async fn required() -> Result<Self> {
        Self::here().await?.context("this is not in a git repository; go to the project's directory")
    }

    /// Whether this is a slot's copy of the repository, whose branches and hooks matter to nobody.
    pub fn is_slot(&self) -> bool {
        self.marker.is_some()
    }

    /// The user's own working tree.
    pub fn own_tree(&self) -> &Path {
        self.common.parent().filter(|_| self.common.ends_with(".git")).unwrap_or(&self.git.directory)
    }

    /// Where `init` keeps what it needs to undo itself.
    pub fn attachment(&self) -> PathBuf {
        self.common.join("crewbus/attached.json")
    }

    /// The branches that only the Chief and the judges move, by their short names.
    pub async fn guarded_branches(&self) -> Vec<String> {
        let mut named = self.draft_config().ok().and_then(|draft| draft.base);
        // A mistake in the settings on disk must not lift the guard.
        if named.is_none()
            && let Ok(Some(head)) = Git::at(&self.common).commit("HEAD").await
        {
            named = self.config_at(&head).await.ok().and_then(|committed| committed.base);
        }
        let base =
            named.or_else(|| self.base_name().ok()).map(|name| name.trim_start_matches("refs/heads/").to_owned());
        // A base such as origin/main stands for the local branch too.
        let local = base.as_ref().and_then(|name| Some(name.strip_prefix("origin/")?.to_owned()));
        [base.filter(|name| name != "HEAD"), local, Some(INTEGRATION.to_owned())].into_iter().flatten().collect()
    }

    /// Where the output of a task's attempts is kept, in a file for each fence.
    pub fn logs(&self, id: &TaskId) -> PathBuf {
        self.common.join("crewbus/logs").join(refs::leaf(id))
    }

    /// The settings as they are on disk in the user's own tree. They name the branch, the repository and the workers,
    /// but checks, `setup` and the sandbox count only once they are committed.
    pub fn draft_config(&self) -> Result<Config> {
        Ok(Config::parse(&read_settings(&self.own_tree().join(config::PATH))?)?)
    }

    /// The settings committed at `base`. No agent's change to them counts until the user merges it.
    pub async fn config_at(&self, base: &Commit) -> Result<Config> {
        Ok(Config::parse(&self.git.file_at(base, config::PATH).await?.unwrap_or_default())?)
    }

    /// Those at the tip of the user's branch.
    pub async fn committed_config(&self) -> Result<Config> {
        self.config_at(&self.base().await?).await
    }

    /// The tip of the user's branch.
    pub async fn base(&self) -> Result<Commit> {
        let name = self.base_name()?;
        Git::at(&self.common).commit(&name).await?.with_context(|| match self.branch.get() {
            Some(_) => "your branch has no commit; make one first".to_owned(),
            None => format!("base = {name:?} in {} names no branch of this repository", config::PATH),
        })
    }

    /// The user's branch: `base`, or else the one that their own tree had checked out when the crew was started, or
    /// failing that when we first looked. Settings that are half edited do not stop a crew that is running.
    pub fn base_name(&self) -> Result<String> {
        if let Some(marker) = &self.marker {
            return Ok(marker.base.clone());
        }
        let mut last_base = self.last_base.lock().expect("no holder panics");
        let name = match self.draft_config().map(|draft| draft.base) {
            Ok(Some(base)) => base,
            Ok(None) => self.default_base()?,
            Err(mistake) => last_base.clone().or_else(|| self.pinned_base()).ok_or(mistake)?,
        };
        *last_base = Some(name.clone());
        Ok(name)
    }

    fn pinned_base(&self) -> Option<String> {
        let pin = self.common.join(PIN);
        is_locked(&pin).then(|| fs::read_to_string(&pin).ok()).flatten()
    }

    fn default_base(&self) -> Result<String> {
        let head = fs::read_to_string(self.common.join("HEAD"))?;
        // A repository that keeps its refs in a table has only a placeholder in that file.
        let branch = head.trim().strip_prefix("ref: ").filter(|name| !name.ends_with("/.invalid")).unwrap_or("HEAD");
        let branch = self.branch.get_or_init(|| self.pinned_base().unwrap_or_else(|| branch.to_owned()));
        if branch.starts_with("refs/heads/crew/") {
            bail!(
                "the crew's own branch is checked out; switch back to yours, or put base = \"YOUR-BRANCH\" in {}",
                config::PATH
            );
        }
        Ok(branch.clone())
    }

    /// Keeps every process to the present branch while the file is open, whatever the user checks out meanwhile.
    pub fn pin_base(&self) -> Result<File> {
        let pin = self.common.join(PIN);
        write_private(&pin, &self.base_name()?)?;
        locked(&pin)
    }

    /// Where new work starts: the integration head, or the user's branch once that has all of it. Until the ledger has
    /// a head, the branch that an earlier ledger left counts as one.
    pub async fn start(&self, head: Option<&Commit>, base: &Commit) -> Result<Commit> {
        let head = match head {
            Some(head) => Some(head.clone()),
            None => self.git.commit(&format!("refs/heads/{INTEGRATION}")).await?,
        };
        let Some(head) = head else { return Ok(base.clone()) };
        let is_shipped = self.git.is_ancestor(&head, base).await;
        let is_shipped =
            is_shipped.context("the integration head is not here; workers and judges must share one repository")?;
        Ok(if is_shipped { base.clone() } else { head })
    }

    /// What its worktrees and clones have in common, and other repositories do not. A process keeps to its first answer.
    pub async fn repository(&self) -> Result<Repository> {
        if let Some(known) = self.repository.get().or(self.marker.as_ref().map(|marker| &marker.repository)) {
            return Ok(known.clone());
        }
        let found = self.find_repository().await?;
        Ok(self.repository.get_or_init(|| found).clone())
    }

    async fn find_repository(&self) -> Result<Repository> {
        if let Some(named) = self.draft_config()?.repository {
            return Ok(named);
        }
        // Finding the root walks the whole history, so the answer is kept.
        let kept = self.common.join("crewbus/root");
        if let Some(root) = fs::read_to_string(&kept).ok().and_then(|text| text.parse().ok()) {
            return Ok(root);
        }
        let base = self.base().await?;
        if self.common.join("shallow").exists() {
            bail!(
                "a shallow clone has no root commit to be known by; put repository = \"NAME\" in {}, in every clone",
                config::PATH
            );
        }
        let root = self.git.run(&["rev-list", "--first-parent", "--max-parents=0", base.as_str(), "--"]).await?;
        // In a repository that cannot be written, the answer is found again each time.
        _ = write_private(&kept, &root);
        root.parse().map_err(anyhow::Error::msg)
    }
}
