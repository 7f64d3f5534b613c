//! Works out which of the user's branches a command means, and reads that branch.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail};
use crewbus_local::files::{acquire_lock, is_locked, write_private};
use crewbus_protocol::{Branch, Refusal, StackId, Target, task::Commit};

use crate::{
    INTEGRATION_BRANCH, Project,
    config::{self, Config},
    git::{Git, parse_commit},
    settings_file,
};

/// A file in the git directory that names the branch which the crew was started on. It counts only while a running crew
/// holds its lock.
const CREW_BASE_FILE: &str = "crewbus/base";
/// A file in the git directory that names the branch on which `crewbus init` was run.
const INITIAL_BASE_FILE: &str = "crewbus/initial-base";
/// The branches under this are the crew's own.
const CREW_PREFIX: &str = "crew/";

/// A base branch as git has it.
pub struct BranchTip {
    /// The full name, such as `refs/heads/main`.
    pub reference: String,
    pub commit: Commit,
}

impl Project {
    /// The same project, with this base branch whatever is checked out.
    pub fn on_branch(&self, base: &Branch) -> Self {
        let mut project = self.clone();
        project.fixed_base = Some(base.clone());
        project
    }

    /// The project as a worker or a judge sees it. Its base is `chosen`, or else that of the crew that is running here,
    /// or else this worktree's. That stays so whatever the user checks out later.
    pub async fn for_crew(self, chosen: Option<Branch>) -> Result<Self> {
        let project = self.as_users_worktree();
        let base = match chosen.or_else(|| project.fixed_base.clone()).or_else(|| project.running_crews_base()) {
            Some(base) => base,
            None => project.base_branch().await?,
        };
        Ok(project.on_branch(&base))
    }

    /// The user's branch that work is built on and shipped to.
    ///
    /// In the user's worktree it is that worktree's setting `base`, or else its branch. Elsewhere an agent may have
    /// checked out anything, so the branch that the crew or `init` was run on comes before what is checked out.
    pub async fn base_branch(&self) -> Result<Branch> {
        if let Some(base) = self.fixed_base.as_ref().or(self.slot_marker.as_ref().map(|marker| &marker.base_branch)) {
            return Ok(base.clone());
        }
        if let Some(base) = self.configured_base()? {
            return Ok(base);
        }

        let git_dir = if self.is_users_worktree { &self.git_dir } else { &self.common_dir };
        let checked_out = checked_out_in(git_dir).await?;
        let is_crews_own = checked_out.as_ref().is_some_and(|branch| branch.as_str().starts_with(CREW_PREFIX));
        if (!self.is_users_worktree || is_crews_own)
            && let Some(base) = self.running_crews_base().or_else(|| self.initial_base())
            && self.read_branch(&base).await?.is_some()
        {
            return Ok(base);
        }

        let remedy = format!("or put base = \"YOUR-BRANCH\" in {}", config::PATH);
        match checked_out {
            Some(_) if is_crews_own => bail!("the crew's own branch is checked out; switch back to yours, {remedy}"),
            Some(branch) => Ok(branch),
            None => Err(Refusal::invalid("base", format!("HEAD is detached; check out a branch, {remedy}")).into()),
        }
    }

    /// The setting `base`, from the user's worktree alone. The main worktree's says nothing about a linked one.
    pub fn configured_base(&self) -> Result<Option<Branch>> {
        let config = Config::parse(&settings_file::read(&self.users_worktree().join(config::PATH))?)?;
        let Some(text) = config.base.filter(|text| text != "HEAD") else { return Ok(None) };
        let base = text.parse().map_err(|problem| anyhow!("base in {}: {problem}", config::PATH))?;
        Ok(Some(base))
    }

    /// The branch that this worktree has checked out, or `None` if its HEAD is detached.
    pub async fn checked_out_branch(&self) -> Result<Option<Branch>> {
        checked_out_in(&self.git_dir).await
    }

    /// A branch of the user's to which the work for one that is gone could move. Its new name comes first, if it has one.
    pub async fn replacement_for(&self, missing: &Branch) -> Result<Option<Branch>> {
        let renamed = self.new_name_of(missing).await?;
        let candidates =
            [renamed, self.running_crews_base(), self.initial_base(), checked_out_in(&self.common_dir).await?];
        for branch in candidates.into_iter().flatten() {
            let is_usable = branch != *missing && !branch.as_str().starts_with(CREW_PREFIX);
            if is_usable && self.read_branch(&branch).await?.is_some() {
                return Ok(Some(branch));
            }
        }
        Ok(None)
    }

    /// A renamed branch takes its reflog with it, and notes its old name there.
    async fn new_name_of(&self, old: &Branch) -> Result<Option<Branch>> {
        let entry = format!("--grep-reflog=Branch: renamed refs/heads/{old} to ");
        let args = [
            "log",
            "--walk-reflogs",
            "--branches",
            "--max-count=1",
            "--no-show-signature",
            "--format=%gD",
            "--fixed-strings",
            &entry,
        ];
        Ok(self.git.run(&args).await?.split_once("@{").and_then(|(name, _)| name.parse().ok()))
    }

    /// Looks a branch up among the local ones, the remote ones and the tags. Returns `None` if there is no such branch.
    pub async fn read_branch(&self, branch: &Branch) -> Result<Option<BranchTip>> {
        let names = ["refs/heads/", "refs/remotes/", "refs/tags/", ""].map(|prefix| format!("{prefix}{branch}"));
        let mut args = vec![
            "for-each-ref",
            "--format=%(refname) %(if)%(*objectname)%(then)%(*objectname)%(else)%(objectname)%(end)",
        ];
        args.extend(names.iter().map(String::as_str));
        let output = self.git.output(&args).await?;

        let listing = String::from_utf8_lossy(&output.stdout);
        let found = names.iter().find_map(|name| {
            let mut entries = listing.lines().filter_map(|line| line.split_once(' '));
            entries.find(|(reference, _)| reference == name)
        });
        // Git skips a ref that it cannot read with a warning. Such a branch is damaged, and not gone.
        if !output.status.success() || (found.is_none() && !output.stderr.is_empty()) {
            return Err(self.git.command_error(&args, &output));
        }
        let Some((reference, commit)) = found else { return Ok(None) };
        Ok(Some(BranchTip { reference: reference.to_owned(), commit: parse_commit(commit)? }))
    }

    pub(crate) async fn base_tip(&self) -> Result<BranchTip> {
        let base = self.base_branch().await?;
        let tip = self.read_branch(&base).await?;
        tip.with_context(|| match self.configured_base() {
            Ok(Some(configured)) if configured == base => {
                format!("base = {:?} in {} names no branch of this repository", base.as_str(), config::PATH)
            }
            _ => format!("the branch {base} does not exist, or has no commit; make one first"),
        })
    }

    /// The tip of the base branch.
    pub async fn base_commit(&self) -> Result<Commit> {
        Ok(self.base_tip().await?.commit)
    }

    /// The settings at the tip of the base branch.
    pub async fn committed_config(&self) -> Result<Config> {
        self.config_at(&self.base_commit().await?).await
    }

    pub async fn stack_id(&self) -> Result<StackId> {
        Ok(StackId { repository: self.repository().await?, base: self.base_branch().await? })
    }

    /// The repository and the branch that a task added here belongs to.
    pub async fn target(&self) -> Result<Target> {
        let StackId { repository, base } = self.stack_id().await?;
        Ok(Target { repository, repository_name: self.repository_name(), base: Some(base) })
    }

    /// The branch that the crew which is running in this clone was started on.
    pub fn running_crews_base(&self) -> Option<Branch> {
        let path = self.common_dir.join(CREW_BASE_FILE);
        if is_locked(&path) { read_branch_name(&path) } else { None }
    }

    fn initial_base(&self) -> Option<Branch> {
        read_branch_name(&self.common_dir.join(INITIAL_BASE_FILE))
    }

    /// Makes this project's base that of every worker and judge that starts while the returned file is open.
    pub async fn pin_base_branch(&self) -> Result<File> {
        let path = self.common_dir.join(CREW_BASE_FILE);
        write_private(&path, self.base_branch().await?.as_str())?;
        acquire_lock(&path)
    }

    /// Notes the branch that is checked out as the user's, so that the guards protect it whatever an agent checks out.
    pub async fn remember_initial_base(&self) -> Result<()> {
        match self.checked_out_branch().await? {
            Some(branch) if !branch.as_str().starts_with(CREW_PREFIX) => {
                write_private(&self.common_dir.join(INITIAL_BASE_FILE), branch.as_str())
            }
            _ => Ok(()),
        }
    }

    pub fn forget_initial_base(&self) -> Result<()> {
        Ok(crewbus_exec::files::remove(&self.common_dir.join(INITIAL_BASE_FILE))?)
    }

    /// The short names of the branches that only the Chief and the judges may move. The base branch comes first.
    pub async fn guarded_branches(&self) -> Vec<String> {
        let mut branches = Vec::new();
        for base in self.base_branch_to_guard().await.into_iter().chain(self.running_crews_base()) {
            branches.push(base.to_string());
            // A base such as origin/main stands for the local branch too.
            if let Some(local) = base.as_str().strip_prefix("origin/") {
                branches.push(local.to_owned());
            }
        }
        branches.dedup();
        branches.push(INTEGRATION_BRANCH.to_owned());
        branches
    }

    /// Tries each source of the base branch's name in turn, since an error in the settings must not lift the guard.
    async fn base_branch_to_guard(&self) -> Option<Branch> {
        let configured = self.configured_base();
        if let Ok(Some(branch)) = configured {
            return Some(branch);
        }
        let initial = self.initial_base();
        if (configured.is_err() || initial.is_none())
            && let Ok(Some(head)) = Git::at(&self.common_dir).resolve_commit("HEAD").await
            && let Ok(Config { base: Some(branch), .. }) = self.config_at(&head).await
        {
            return branch.parse().ok();
        }
        match initial {
            Some(branch) => Some(branch),
            None => self.base_branch().await.ok(),
        }
    }

    /// Whether a worktree is in the middle of rebasing this branch. It then has the branch although HEAD is detached.
    pub(crate) fn is_being_rebased(&self, reference: &str) -> bool {
        let linked = fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten().flatten();
        let mut git_dirs = linked.map(|entry| entry.path()).chain([self.common_dir.clone()]);
        git_dirs.any(|git_dir| {
            let names_branch = |file| fs::read_to_string(git_dir.join(file)).is_ok_and(|name| name.trim() == reference);
            ["rebase-merge/head-name", "rebase-apply/head-name"].into_iter().any(names_branch)
        })
    }
}

fn read_branch_name(path: &Path) -> Option<Branch> {
    fs::read_to_string(path).ok()?.parse().ok()
}

/// The branch that the worktree with this git directory has checked out, or `None` if its HEAD is detached.
async fn checked_out_in(git_dir: &Path) -> Result<Option<Branch>> {
    let head = fs::read_to_string(git_dir.join("HEAD"))?;
    let reference = match head.trim().strip_prefix("ref: ") {
        // A repository in the reftable format has only a placeholder in that file.
        Some(name) if name.ends_with("/.invalid") => {
            Git::in_git_dir(git_dir).run(&["branch", "--show-current"]).await?
        }
        Some(name) => name.to_owned(),
        None => String::new(),
    };
    if reference.is_empty() {
        return Ok(None);
    }
    reference.parse().map(Some).map_err(anyhow::Error::msg)
}
