//! Imports an agent's commits, and notes what else its git directories say before they are removed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use crewbus_protocol::task::Commit;

use crate::{
    git::Interrupted,
    slot::{Slot, agent_repository::AgentRepository, filesystem::make_writable, state::Submodule},
    stack::OwnWork,
};

/// How many stashes and side branches of one attempt are kept. A side branch is one that is not checked out.
const MAX_SIDE_TIPS: usize = 32;

/// What the agent's git directories say that the private ones do not.
#[derive(Default)]
pub struct AgentGitState {
    /// The files that it has added to its index.
    pub added_files: Vec<PathBuf>,
    /// The files that its sparse checkout has taken out of the working tree. They do not count as deleted.
    pub sparse_excluded_files: BTreeSet<PathBuf>,
    /// Where HEAD was before a rebase that it has not finished. The working tree then lacks some of its work.
    pub rebase_origin: Option<Commit>,
    /// The tip of the attempt's branch, if the agent has left that to check out a commit that is not its own.
    pub left_behind: Option<Commit>,
    /// The refs that now keep its stashes and side branches. This is left empty if HEAD has a new commit.
    pub work_elsewhere: Vec<String>,
    /// The git worktrees that it has added inside the working tree.
    pub nested_worktrees: Vec<PathBuf>,
    /// The submodules in which it has checked out another commit: their paths, each with that commit.
    pub moved_submodules: BTreeMap<PathBuf, Commit>,
    /// The submodules in which it has left a stash, or a side branch with commits that nobody else has.
    pub submodules_with_side_work: Vec<PathBuf>,
}

/// The commits that the agent's git directory of a submodule names.
#[derive(Default)]
struct SubmoduleRefs {
    head: Option<Commit>,
    /// Its stashes and branches, except any at `head`.
    side_tips: BTreeSet<Commit>,
}

impl Slot {
    /// Imports the agent's commits, moves the private HEAD to the agent's, and removes the agent's git directories.
    ///
    /// If the agent has damaged one of those, only its commits are lost: the files are read from the working tree.
    pub(crate) async fn collect_commits(&self) -> Result<AgentGitState> {
        self.paths.wait_until_idle().await?;
        make_writable(&self.checkout.tree)?;
        self.checkout.remove_index_lock()?;

        let mut git_state = AgentGitState::default();
        if let Some(repository) = AgentRepository::copy(&self.checkout, &self.paths.root).await? {
            match self.import_commits(&repository).await {
                Ok(imported) => git_state = imported,
                Err(error) if is_our_trouble(&error) || self.require_free_space().is_err() => return Err(error),
                Err(error) => tracing::warn!(
                    "[{}] the agent's commits cannot be read, so only its files are saved: {error:#}",
                    self.agent
                ),
            }
        }
        for submodule in self.state().submodules {
            self.inspect_submodule(submodule, &mut git_state).await?;
        }

        self.remove_agent_git_directories()?;
        Ok(git_state)
    }

    /// Imports the commits of the project's own repository, and brings the private HEAD and index up to date with them.
    async fn import_commits(&self, repository: &AgentRepository<'_>) -> Result<AgentGitState> {
        let git = self.git();
        let start = self.head()?;
        let agent_head = repository.resolve_commit("HEAD").await?.unwrap_or_else(|| start.clone());
        let merge_head = repository.merge_head().await?;
        let mut tips = repository.new_tips().await?;
        let rebase_origin = repository.rebase_origin().await?.filter(|origin| *origin != agent_head);
        if let Some(commit) = &rebase_origin {
            tips.insert(commit.clone());
        }
        if let Some(commit) = &merge_head {
            tips.insert(commit.clone());
        }
        tips.insert(agent_head.clone());
        repository.import(&tips).await?;

        // A HEAD that has no history in common with the start is kept only as a side branch.
        let is_related = agent_head == start || git.merge_base(agent_head.as_str(), start.as_str()).await?.is_some();
        let head = if is_related { agent_head } else { start.clone() };

        let has_new_commit = head != start && !self.work_beyond_users_refs(&head, &start).await?.commits.is_empty();
        let mut left_behind = None;
        if let Some(attempt) = self.state().attempt
            && !has_new_commit
            && rebase_origin.is_none()
            && merge_head.is_none()
            && (head != start || tips.len() > 1)
        {
            left_behind = repository.resolve_commit(&attempt.branch()).await?.filter(|tip| *tip != head);
        }

        tips.retain(|tip| *tip != start && Some(tip) != merge_head.as_ref());
        let mut work_elsewhere = self.save_side_tips(&tips, &head).await?;
        if has_new_commit {
            work_elsewhere.clear();
        }

        // An unreadable index is no error. Except for ignored files that were added by force, the files say as much.
        let added_files = none_if_damaged(repository.added_files(&head).await)?;
        let sparse_excluded_files = none_if_damaged(repository.sparse_excluded_files().await)?;

        if head != start {
            git.run(&["read-tree", "--reset", head.as_str()]).await?;
            self.checkout.set_head(&head)?;
        }
        self.checkout.set_merge_head(merge_head.as_ref())?;
        Ok(AgentGitState {
            added_files,
            sparse_excluded_files,
            rebase_origin,
            left_behind,
            work_elsewhere,
            nested_worktrees: repository.nested_worktrees(),
            ..AgentGitState::default()
        })
    }

    /// The part of a commit's history that neither `start` nor any of the user's branches and tags has.
    pub(crate) async fn work_beyond_users_refs(&self, commit: &Commit, start: &Commit) -> Result<OwnWork> {
        let users_refs = ["--exclude=crew/task/*", "--branches", "--remotes", "--tags"];
        self.project.git.work_beyond(commit, std::slice::from_ref(start), &users_refs).await
    }

    /// Gives a leftover ref to each of `tips` that `head` does not contain, and returns the names of those refs.
    ///
    /// Otherwise stashes and side branches would be lost with the agent's git directory.
    async fn save_side_tips(&self, tips: &BTreeSet<Commit>, head: &Commit) -> Result<Vec<String>> {
        let Some(attempt) = self.state().attempt else { return Ok(Vec::new()) };
        let mut saved_refs = Vec::new();
        for tip in tips {
            if self.git().is_ancestor(tip, head).await? {
                continue;
            }
            if saved_refs.len() == MAX_SIDE_TIPS {
                tracing::warn!(
                    "[{}] {}: only {MAX_SIDE_TIPS} of its stashes and side branches are kept",
                    self.agent,
                    attempt.task
                );
                break;
            }
            let name = format!("{}-{}", attempt.leftover_ref(), tip.short());
            self.project.git.set_ref(&name, tip).await?;
            saved_refs.push(name);
        }
        Ok(saved_refs)
    }

    /// Notes in `git_state` whether the agent has moved the submodule to another commit, or has left side work in it.
    async fn inspect_submodule(&self, submodule: Submodule, git_state: &mut AgentGitState) -> Result<()> {
        let refs = match self.read_submodule_refs(&submodule).await {
            Ok(refs) => refs,
            Err(error) if is_our_trouble(&error) => return Err(error),
            Err(error) => {
                tracing::warn!(
                    "[{}] the commits in {} cannot be read, so only its files are saved: {error:#}",
                    self.agent,
                    submodule.path.display()
                );
                return Ok(());
            }
        };

        for tip in &refs.side_tips {
            if self.project.submodule_source_with(&submodule, tip).await?.is_none() {
                git_state.submodules_with_side_work.push(submodule.path.clone());
                break;
            }
        }
        if let Some(head) = refs.head
            && head != submodule.commit
        {
            git_state.moved_submodules.insert(submodule.path, head);
        }
        Ok(())
    }

    /// A submodule with no git directory has no refs.
    async fn read_submodule_refs(&self, submodule: &Submodule) -> Result<SubmoduleRefs> {
        let Some(checkout) = self.existing_submodule_checkout(submodule) else { return Ok(SubmoduleRefs::default()) };
        let Some(repository) = AgentRepository::copy(&checkout, &self.paths.root).await? else {
            return Ok(SubmoduleRefs::default());
        };

        let head = repository.resolve_commit("HEAD").await?;
        let mut side_tips = repository.new_tips().await?;
        side_tips.retain(|tip| Some(tip) != head.as_ref());
        Ok(SubmoduleRefs { head, side_tips })
    }
}

/// Whether an error says nothing about the agent's git directory, which the agent may have damaged.
fn is_our_trouble(error: &anyhow::Error) -> bool {
    error.is::<Interrupted>()
}

fn none_if_damaged<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(error) if !is_our_trouble(&error) => Ok(T::default()),
        result => result,
    }
}
