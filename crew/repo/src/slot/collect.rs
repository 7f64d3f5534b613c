//! Reads what a command has left in a slot: its commits, and its final files.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::files;
use crewbus_protocol::task::Commit;

use super::{
    AttemptId, Slot,
    agent_repository::AgentRepository,
    checkout::{Checkout, make_writable},
    submodules::{Submodule, name_at, read_gitmodules},
};
use crate::refs::{self, LEFTOVERS};

/// How many stashes and side branches of one attempt are kept.
const MAX_SPARE_COMMITS: usize = 32;
/// How many paths a message names.
const NAMED_PATHS: usize = 5;

/// The tree's final files.
pub struct FinalFiles {
    /// The id of git's tree for them.
    pub tree: String,
    /// Why they cannot be submitted. The tree then holds the submodules at fault as plain files, so nothing is lost.
    pub problem: Option<String>,
    /// The agent's last commit, for the next attempt to start from. `None` if it points into a repository that only
    /// the slot had.
    pub usable_head: Option<Commit>,
}

/// What the agent's git directories say that ours do not.
#[derive(Default)]
pub struct GitState {
    added_files: Vec<PathBuf>,
    /// Files that its sparse checkout has taken out of the tree, and that it has not deleted.
    skipped_files: BTreeSet<PathBuf>,
    /// Where HEAD was before a rebase that it has not finished. The tree then lacks some of its work.
    rebase_origin: Option<Commit>,
    /// The refs that keep its stashes and other branches, if HEAD has no new commit.
    work_elsewhere: Vec<String>,
    /// The further worktrees that it has added inside the tree.
    worktrees: Vec<PathBuf>,
    /// The submodules in which it has checked out another commit, with that commit.
    moved_submodules: Vec<Submodule>,
    /// The submodules in which it has left a stash, or a branch with commits that nobody else has.
    submodules_with_side_work: Vec<PathBuf>,
}

/// The commits that an agent's git directory of a submodule names.
struct SubmoduleRefs {
    head: Option<Commit>,
    /// Its stashes and branches, unless they are at `head`.
    side_tips: BTreeSet<Commit>,
}

fn listed(paths: &[PathBuf]) -> String {
    let mut names: Vec<_> = paths.iter().take(NAMED_PATHS).map(|path| path.display().to_string()).collect();
    names.extend((paths.len() > NAMED_PATHS).then(|| format!("and {} more", paths.len() - NAMED_PATHS)));
    names.join(", ")
}

impl Slot {
    /// Brings the agent's commits into the owner's repository, moves our HEAD to its HEAD, and removes its git
    /// directories. One that it has wrecked costs only its commits, since the files are read from the tree.
    pub(super) async fn collect_commits(&self) -> Result<GitState> {
        self.paths.wait_until_idle().await?;
        make_writable(&self.top.tree)?;
        files::remove(&self.top.private.join("index.lock"))?;
        let mut state = GitState::default();
        if let Some(repository) = AgentRepository::copy(&self.top, &self.paths.root).await? {
            match self.follow(&repository).await {
                Ok(found) => state = found,
                Err(error) => {
                    tracing::warn!("[{}] its commits cannot be read, so only its files count: {error:#}", self.name)
                }
            }
        }
        for submodule in self.state().submodules {
            let refs = match self.refs_of(&submodule).await {
                Ok(Some(refs)) => refs,
                Ok(None) => continue,
                Err(error) => {
                    let path = submodule.path.display();
                    tracing::warn!(
                        "[{}] the commits in {path} cannot be read, so only its files count: {error:#}",
                        self.name
                    );
                    continue;
                }
            };
            for tip in &refs.side_tips {
                if self.source_with(&submodule, tip).await.is_none() {
                    state.submodules_with_side_work.push(submodule.path.clone());
                    break;
                }
            }
            if let Some(commit) = refs.head.filter(|commit| *commit != submodule.commit) {
                let mut moved = submodule;
                moved.commit = commit;
                state.moved_submodules.push(moved);
            }
        }
        self.withdraw_git()?;
        Ok(state)
    }

    /// `None` if the submodule has no git directory.
    async fn refs_of(&self, submodule: &Submodule) -> Result<Option<SubmoduleRefs>> {
        let is_present = files::is_directory_under(&self.top.tree, &submodule.path);
        let Some(checkout) = self.checkout_of(submodule).filter(|_| is_present) else { return Ok(None) };
        let Some(repository) = AgentRepository::copy(&checkout, &self.paths.root).await? else { return Ok(None) };
        let head = repository.commit("HEAD").await?;
        let mut side_tips = repository.own_tips().await?;
        side_tips.retain(|tip| Some(tip) != head.as_ref());
        Ok(Some(SubmoduleRefs { head, side_tips }))
    }

    async fn follow(&self, repository: &AgentRepository<'_>) -> Result<GitState> {
        let git = &self.top.git;
        let given = self.head()?;
        let agents = repository.commit("HEAD").await?.unwrap_or_else(|| given.clone());
        let merge_head = repository.merge_head().await?;
        let mut tips = repository.own_tips().await?;
        let rebase_origin = repository.rebase_origin().await?.filter(|origin| *origin != agents);
        tips.extend(rebase_origin.clone());
        tips.extend(merge_head.clone());
        tips.insert(agents.clone());
        repository.import(&tips).await?;

        let is_related = agents == given || git.succeeds(&["merge-base", agents.as_str(), given.as_str()]).await?;
        let head = if is_related { agents } else { given.clone() };
        tips.retain(|tip| *tip != given && Some(tip) != merge_head.as_ref());
        let mut work_elsewhere = self.keep_spare_commits(tips, &head).await?;
        if !work_elsewhere.is_empty() && !git.is_ancestor(&head, &given).await? {
            work_elsewhere.clear();
        }
        // An index that cannot be read says nothing that the files do not, but for ignored ones.
        let added_files = repository.added_files(&head).await.unwrap_or_default();
        let skipped_files = repository.skipped_files().await.unwrap_or_default();
        if head != given {
            git.run(&["read-tree", "--reset", head.as_str()]).await?;
            self.top.set_head(&head)?;
        }
        self.top.set_merge_head(merge_head.as_ref())?;
        let worktrees = repository.worktrees();
        Ok(GitState { added_files, skipped_files, rebase_origin, work_elsewhere, worktrees, ..GitState::default() })
    }

    /// Stashes, and branches that the agent has left, would otherwise go with its git directory. Gives their new refs.
    async fn keep_spare_commits(&self, tips: BTreeSet<Commit>, head: &Commit) -> Result<Vec<String>> {
        let Some(AttemptId { task, fence }) = self.state().attempt else { return Ok(Vec::new()) };
        let mut kept = Vec::new();
        for tip in &tips {
            if self.top.git.is_ancestor(tip, head).await? {
                continue;
            }
            if kept.len() == MAX_SPARE_COMMITS {
                tracing::warn!(
                    "[{}] {task}: only {MAX_SPARE_COMMITS} of its stashes and side branches are kept",
                    self.name
                );
                break;
            }
            let name = format!("{}-{}", refs::of_attempt(LEFTOVERS, &task, fence), tip.short());
            self.project.git.set_ref(&name, tip).await?;
            kept.push(name);
        }
        Ok(kept)
    }

    /// Stages every change but what setup made. A repository that the agent has made becomes plain files.
    pub(super) async fn collect_files(&self, git_state: GitState) -> Result<FinalFiles> {
        let mut given = self.state().submodules;
        given.retain(|submodule| {
            files::is_directory_under(&self.top.tree, &submodule.path) && !self.has_replaced_a_stray_link(submodule)
        });
        let mut problems = Vec::new();
        if git_state.rebase_origin.is_some() {
            problems.push("it has left a rebase unfinished, so its commits are kept as they were before it".to_owned());
        }
        if !git_state.submodules_with_side_work.is_empty() {
            problems.push(format!(
                "it has left a stash or a branch of its own in the submodule {}. That is another repository, so a \
                 commit here cannot hold that work; do the task without it, or ask the Chief",
                listed(&git_state.submodules_with_side_work)
            ));
        }
        let mut flattened = BTreeSet::new();
        let mut made = Vec::new();
        for gitlink in self.top.gitlinks().await? {
            let Some(submodule) = given.iter().find(|submodule| submodule.path == gitlink.path) else {
                made.extend(self.top.tree.join(&gitlink.path).exists().then_some(gitlink.path));
                continue;
            };
            let moved = git_state.moved_submodules.iter().find(|moved| moved.path == submodule.path);
            if let Some(problem) = self.follow_submodule(submodule, moved, &gitlink.commit, &given).await? {
                problems.push(problem);
                flattened.insert(gitlink.path);
            }
        }
        flattened.extend(made.iter().cloned());
        let head = git_state.rebase_origin.clone().unwrap_or(self.head()?);
        let usable_head = flattened.is_empty().then_some(head);
        self.top.unstage(&Vec::from_iter(flattened)).await?;

        let worktrees = git_state.worktrees.clone();
        let work_elsewhere = git_state.work_elsewhere.join(", ");
        made.extend(self.stage_changes(git_state).await?);
        for worktree in worktrees {
            let path = worktree.display().to_string();
            if !self.top.git.list(&["--literal-pathspecs", "ls-files"], std::slice::from_ref(&path)).await?.is_empty() {
                problems.push(format!(
                    "it has left the git worktree {path}, which would be submitted as a copy of the project; merge its \
                     work and remove it"
                ));
            }
        }
        let added = self.new_submodules(&made).await?;
        if !added.is_empty() {
            problems.push(format!("it adds or moves the submodule {}, which only the Chief can do", listed(&added)));
        }
        let tree = self.top.git.run(&["write-tree"]).await?;
        if problems.is_empty()
            && !work_elsewhere.is_empty()
            && tree == self.top.git.run(&["rev-parse", "HEAD^{tree}"]).await?
        {
            problems.push(format!(
                "it has left all its work in a stash or on a branch that is not checked out, which is kept as \
                 {work_elsewhere}; bring that work into the working tree"
            ));
        }
        Ok(FinalFiles { tree, usable_head, problem: (!problems.is_empty()).then(|| problems.join("\n")) })
    }

    /// Whether there are now files where a commit only links to a repository that nobody has.
    fn has_replaced_a_stray_link(&self, submodule: &Submodule) -> bool {
        let has_files = || fs::read_dir(self.top.tree.join(&submodule.path)).is_ok_and(|mut all| all.next().is_some());
        !submodule.is_listed && submodule.source.is_none() && has_files()
    }

    /// The submodules that the agent has added or renamed. `made` has those that it has committed or that had a git
    /// directory of their own. `git submodule add` alone shows only in `.gitmodules`.
    async fn new_submodules(&self, made: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if !self.top.tree.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let staged = read_gitmodules(&self.top.git, "").await?;
        let committed = read_gitmodules(&self.top.git, "HEAD").await?;
        let given = self.state().submodules;
        let is_known = |path: &PathBuf| {
            name_at(&committed, path).is_some() || given.iter().any(|submodule| submodule.path == *path)
        };
        let paths =
            staged.iter().filter(|setting| setting.key.ends_with(".path")).map(|path| PathBuf::from(&path.value));
        Ok(paths.filter(|path| made.contains(path) || !is_known(path)).collect())
    }

    /// Records a move of a submodule to a commit that others can fetch. Any other change in it is a problem.
    async fn follow_submodule(
        &self,
        submodule: &Submodule,
        moved: Option<&Submodule>,
        recorded: &Commit,
        all: &[Submodule],
    ) -> Result<Option<String>> {
        let mut expected = submodule.clone();
        if let Some(moved) = moved
            && let Some(source) = self.source_with(submodule, &moved.commit).await
        {
            expected.commit = moved.commit.clone();
            expected.source = Some(source);
        }
        let nested = all.iter().filter(|other| other.path != submodule.path && other.path.starts_with(&submodule.path));
        let mut edited = Vec::new();
        for one in nested.chain([&expected]) {
            edited.extend(self.edits_in(one).await?);
        }
        let path = submodule.path.display();
        if !edited.is_empty() {
            return Ok(Some(format!(
                "it changes {}, in the submodule {path}. That is another repository, so a commit here cannot hold the \
                 change; do the task without it, or ask the Chief",
                listed(&edited)
            )));
        }
        if expected.commit != submodule.commit {
            let entry = format!("160000,{},{path}", expected.commit);
            self.top.git.run(&["update-index", "--cacheinfo", &entry]).await?;
        } else if *recorded != submodule.commit && self.source_with(submodule, recorded).await.is_none() {
            return Ok(Some(format!(
                "it points the submodule {path} at {}, which nobody else can fetch",
                recorded.short()
            )));
        }
        Ok(None)
    }

    /// The files of a submodule that differ from its commit, from the top of the slot's tree.
    async fn edits_in(&self, submodule: &Submodule) -> Result<Vec<PathBuf>> {
        let Some(checkout) = self.checkout_of(submodule) else {
            let entries = fs::read_dir(self.top.tree.join(&submodule.path))?.flatten();
            return Ok(entries.map(|entry| submodule.path.join(entry.file_name())).collect());
        };
        files::remove(&checkout.private.join("index.lock"))?;
        checkout.git.run(&["read-tree", "--reset", submodule.commit.as_str()]).await?;
        let changes = checkout.final_changes(&self.private_files(&submodule.path)).await?;
        let untouched = self.untouched_loose_files();
        // Python leaves these wherever it imports from, and the project's own ignore patterns stop at a submodule.
        let new = changes.untracked.into_iter().filter(|path| !path.iter().any(|name| name == "__pycache__"));
        let all = changes.tracked.into_iter().chain(new).chain(changes.repositories);
        Ok(all.map(|path| submodule.path.join(path)).filter(|path| !untouched.contains(path)).collect())
    }

    /// Gives the folders that were repositories of their own.
    async fn stage_changes(&self, git_state: GitState) -> Result<Vec<PathBuf>> {
        let private = self.private_files(Path::new(""));
        let mut repositories = Vec::new();
        let changes = loop {
            let changes = self.top.final_changes(&private).await?;
            if changes.repositories.iter().all(|folder| repositories.contains(folder)) {
                break changes;
            }
            for folder in changes.repositories {
                self.top.remove_git_directory(&folder)?;
                repositories.push(folder);
            }
        };
        let untouched = self.untouched_loose_files();
        let is_work =
            |path: &PathBuf| !untouched.contains(path) && !path.ancestors().any(|above| private.contains(above));
        let is_no_folder = |path: &PathBuf| !files::is_directory_under(&self.top.tree, path);
        let added = git_state.added_files.into_iter().filter(is_no_folder);
        let new = changes.untracked.into_iter().chain(added).filter(is_work);
        let is_skipped = |path: &PathBuf| {
            git_state.skipped_files.contains(path) && fs::symlink_metadata(self.top.tree.join(path)).is_err()
        };
        let paths: Vec<_> = changes.tracked.into_iter().chain(new).filter(|path| !is_skipped(path)).collect();
        stage_even_if_unreadable(&self.top, paths).await?;
        Ok(repositories)
    }

    /// The paths that a command which may still be running has changed so far.
    pub async fn changed_so_far(&self) -> Result<Vec<String>> {
        let changes = self.top.changes(&self.private_files(Path::new(""))).await?;
        let loose = self.not_for_commits();
        let new = changes.untracked.into_iter().filter(|path| !loose.contains(path));
        Ok(changes.tracked.into_iter().chain(new).map(|path| path.to_string_lossy().into_owned()).collect())
    }
}

async fn stage_even_if_unreadable(checkout: &Checkout, paths: Vec<PathBuf>) -> Result<()> {
    if checkout.stage(paths.clone()).await.is_ok() {
        return Ok(());
    }
    files::make_accessible(&checkout.tree)?;
    checkout.stage(paths).await
}
