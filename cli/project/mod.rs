//! The git repository that a command is run in: its name, its settings, and its files as resources.

pub mod checks;
pub mod config;
pub mod git;
pub mod places;
pub mod protection;
pub mod refs;
pub mod settings;
mod ship;
pub mod unmerged;
pub mod warmth;
pub mod worktree;

use std::{
    io::Read,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, bail};
use crewbus_protocol::{Refusal, Repository, Resource, TaskId, task::Commit};

use self::{config::Config, git::Git};
use crate::home::{is_locked, locked, write_private};

pub const INTEGRATION: &str = "crew/integration";
const PIN: &str = "crewbus/base";

pub struct Project {
    /// At the top of the working tree that we are in.
    pub git: Git,
    /// The `.git` directory that all the repository's worktrees share.
    pub common: PathBuf,
    branch: OnceLock<String>,
    repository: OnceLock<Repository>,
}

impl Project {
    /// The repository that `directory` is in, if any.
    pub fn containing(directory: &Path) -> Result<Option<Self>> {
        let output = Git::at(directory).output(&[
            "rev-parse",
            "--path-format=absolute",
            "--show-toplevel",
            "--git-common-dir",
        ])?;
        let text = String::from_utf8_lossy(&output.stdout);
        let paths = text.trim_end_matches('\n').split_once('\n').filter(|_| output.status.success());
        Ok(paths.map(|(top, common)| Self {
            git: Git::at(Path::new(top)),
            common: common.into(),
            branch: OnceLock::new(),
            repository: OnceLock::new(),
        }))
    }

    pub fn here() -> Result<Option<Self>> {
        Self::containing(&std::env::current_dir()?)
    }

    pub fn required() -> Result<Self> {
        Self::here()?.context("this is not in a git repository; go to the project's directory")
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
    pub fn guarded_branches(&self) -> Vec<String> {
        // A mistake in the settings on disk must not lift the guard.
        let committed = || self.config_at(&Git::at(&self.common).commit("HEAD").ok()??).ok()?.base;
        let named = self.draft_config().ok().and_then(|draft| draft.base).or_else(committed);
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

    /// The settings as they are on disk in the user's own tree. They name the branch and the repository, but their
    /// commands count only once they are committed.
    pub fn draft_config(&self) -> Result<Config> {
        let mut bytes = Vec::new();
        match std::fs::File::open(self.own_tree().join(config::PATH)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            file => {
                _ = file
                    .and_then(|file| file.take(config::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
                    .with_context(|| format!("cannot read {}", config::PATH))?
            }
        }
        Ok(Config::parse(&bytes)?)
    }

    /// The tip of the user's branch.
    pub fn base(&self) -> Result<Commit> {
        let name = self.base_name()?;
        Git::at(&self.common).commit(&name)?.with_context(|| match self.branch.get() {
            Some(_) => "your branch has no commit; make one first".to_owned(),
            None => format!("base = {name:?} in {} names no branch of this repository", config::PATH),
        })
    }

    /// The user's branch: `base`, or else the one that their own tree had checked out when the crew was started, or
    /// failing that when we first looked. Settings that are half edited do not stop a crew that is running.
    pub fn base_name(&self) -> Result<String> {
        let pin = self.common.join(PIN);
        let pinned = || is_locked(&pin).then(|| std::fs::read_to_string(&pin).ok()).flatten();
        match self.draft_config().map(|draft| draft.base) {
            Ok(Some(base)) => return Ok(base),
            Ok(None) => {}
            Err(mistake) => return pinned().ok_or(mistake),
        }
        let head = std::fs::read_to_string(self.common.join("HEAD"))?;
        // A repository that keeps its refs in a table has only a placeholder in that file.
        let branch = head.trim().strip_prefix("ref: ").filter(|name| !name.ends_with("/.invalid")).unwrap_or("HEAD");
        let branch = self.branch.get_or_init(|| pinned().unwrap_or_else(|| branch.to_owned()));
        if branch.starts_with("refs/heads/crew/") {
            bail!(
                "the crew's own branch is checked out; switch back to yours, or put base = \"YOUR-BRANCH\" in {}",
                config::PATH
            );
        }
        Ok(branch.clone())
    }

    /// Keeps every process to the present branch while the file is open, whatever the user checks out meanwhile.
    pub fn pin_base(&self) -> Result<std::fs::File> {
        let pin = self.common.join(PIN);
        write_private(&pin, &self.base_name()?)?;
        locked(&pin)
    }

    /// Where new work starts: the integration head, or the user's branch once that has all of it. Until the ledger has
    /// a head, the branch that an earlier ledger left counts as one.
    pub fn start(&self, head: Option<&Commit>, base: &Commit) -> Result<Commit> {
        let head =
            head.map_or_else(|| self.git.commit(&format!("refs/heads/{INTEGRATION}")), |head| Ok(Some(head.clone())))?;
        match head {
            Some(head) if !self.git.is_ancestor(&head, base)? => Ok(head),
            _ => Ok(base.clone()),
        }
    }

    /// The settings committed at `base`. No agent's change to them counts until the user merges it.
    pub fn config_at(&self, base: &Commit) -> Result<Config> {
        Ok(Config::parse(&self.git.file_at(base, config::PATH)?.unwrap_or_default())?)
    }

    /// What its worktrees and clones have in common, and other repositories do not. A process keeps to its first answer.
    pub fn repository(&self) -> Result<Repository> {
        let known = self.repository.get().cloned().map_or_else(|| self.find_repository(), Ok)?;
        Ok(self.repository.get_or_init(|| known).clone())
    }

    fn find_repository(&self) -> Result<Repository> {
        if let Some(named) = self.draft_config()?.repository {
            return Ok(named);
        }
        // Finding the root walks the whole history, so the answer is kept.
        let kept = self.common.join("crewbus/root");
        if let Some(root) = std::fs::read_to_string(&kept).ok().and_then(|text| text.parse().ok()) {
            return Ok(root);
        }
        let base = self.base()?;
        if self.common.join("shallow").exists() {
            bail!(
                "a shallow clone has no root commit to be known by; put repository = \"NAME\" in {}, in every clone",
                config::PATH
            );
        }
        let root = self.git.run(&["rev-list", "--first-parent", "--max-parents=0", base.as_str(), "--"])?;
        _ = write_private(&kept, &root);
        root.parse().map_err(anyhow::Error::msg)
    }
}

/// The repository that we are in, if we are in one.
pub fn current_repository() -> Result<Option<Repository>> {
    Project::here()?.map(|project| project.repository()).transpose()
}

/// The commit that a revision names here. A full id needs no repository.
pub fn commit(revision: &str) -> Result<Commit> {
    let found = match revision.parse() {
        Ok(full) => Some(full),
        Err(_) => Project::required()?.git.commit(revision)?,
    };
    Ok(found.ok_or_else(|| Refusal::invalid("commit", format!("{revision} is no commit of this repository")))?)
}

/// Reads resources as they are typed: `class:id`, or a path or glob from the current directory.
pub fn resources(words: &[String]) -> Result<Vec<Resource>> {
    let mut known: Option<(PathBuf, Repository)> = None;
    let mut read = |word: &String| -> Result<Resource> {
        if Resource::has_class(word) {
            return Ok(word.parse().map_err(|why| Refusal::invalid("resources", why))?);
        }
        if word.contains(',') && !word.contains('{') && !Path::new(word).exists() {
            return Err(Refusal::invalid(
                "resources",
                format!("{word} looks like a list; give each path on its own, or write a real comma as ?"),
            )
            .into());
        }
        let (existing, rest) = resolve(Path::new(word))?;
        let (top, repository) = match &known {
            Some((top, repository)) if existing.starts_with(top) => (top, repository),
            _ => {
                let directory = existing.ancestors().find(|path| path.is_dir()).expect("the root is a directory");
                let outside = format!(
                    "{word} is not in a git repository; a resource that is not a file is written class:id, such as \
                     port:8080"
                );
                let project = Project::containing(directory)?.ok_or_else(|| Refusal::invalid("resources", outside))?;
                let (top, repository) = known.insert((project.git.directory.canonicalize()?, project.repository()?));
                (&*top, &*repository)
            }
        };
        let is_directory = word.ends_with(['/', '\\']) || (rest.as_os_str().is_empty() && existing.is_dir());
        let path: PathBuf = existing.strip_prefix(top)?.components().chain(rest.components()).collect();
        let path = format!("{}{}", path.display(), if is_directory { "/" } else { "" });
        Ok(Resource::file(repository, &path).map_err(|why| Refusal::invalid("resources", why))?)
    };
    words.iter().map(&mut read).collect()
}

/// As [`resources`], without the files that the project marks as generated.
pub fn leasable(words: &[String]) -> Result<Vec<Resource>> {
    let mut all = resources(words)?;
    if all.iter().any(Resource::is_file)
        && let Some(project) = Project::here()?
    {
        let config = project.draft_config()?;
        for file in all.extract_if(.., |resource| resource.is_file() && config.is_generated(resource.short())) {
            crate::output::note(format!("{} is generated, so it is not leased.", crate::output::line(&file)));
        }
    }
    Ok(all)
}

/// As [`leasable`], for a lease, which must be on something.
pub fn to_lease(words: &[String]) -> Result<Vec<Resource>> {
    match leasable(words)? {
        none if none.is_empty() && !words.is_empty() => {
            Err(Refusal::invalid("resources", "a generated file needs no lease; the judge rebuilds it").into())
        }
        some => Ok(some),
    }
}

/// Splits a path into the part that exists, with its links followed, and the rest.
pub fn resolve(path: &Path) -> Result<(PathBuf, PathBuf)> {
    let path = std::path::absolute(path).map_err(|_| Refusal::invalid("resources", "a path cannot be empty"))?;
    let found = path
        .ancestors()
        .find_map(|above| Some((above.canonicalize().ok()?, path.strip_prefix(above).ok()?.to_owned())));
    Ok(found.expect("the root exists"))
}
