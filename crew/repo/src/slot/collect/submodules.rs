//! Checks what an agent has done to submodules.
//!
//! The only change that can be submitted is to move a submodule to a commit that others can fetch.

use std::{collections::BTreeSet, fs, path::PathBuf};

use anyhow::Result;
use crewbus_protocol::task::Commit;

use super::{commits::AgentGitState, format_paths};
use crate::slot::{Slot, checkout::Gitlink, state::Submodule, submodules::Gitmodules};

/// What was found among the gitlinks in the index.
#[derive(Default)]
pub struct GitlinkReview {
    /// Why the changes to submodules cannot be submitted.
    pub problems: Vec<String>,
    /// The gitlinks to repositories that the agent has created and committed.
    pub new_repositories: Vec<PathBuf>,
    /// The gitlinks to replace with plain files: the new repositories, and the submodules that have a problem.
    pub to_flatten: BTreeSet<PathBuf>,
}

impl Slot {
    /// Compares each gitlink in the index with the submodules that the agent was given, and stages the allowed moves.
    pub(super) async fn review_gitlinks(&self, git_state: &AgentGitState) -> Result<GitlinkReview> {
        let mut submodules = self.state().submodules;
        submodules.retain(|submodule| self.has_folder(&submodule.path) && !self.has_filled_broken_gitlink(submodule));

        let mut review = GitlinkReview::default();
        for Gitlink { path, commit } in self.checkout.gitlinks().await? {
            if let Some(submodule) = submodules.iter().find(|submodule| submodule.path == path) {
                let moved_to = git_state.moved_submodules.get(&path);
                if let Some(problem) = self.stage_submodule(submodule, moved_to, &commit, &submodules).await? {
                    review.problems.push(problem);
                    review.to_flatten.insert(path);
                }
            } else if self.checkout.tree.join(&path).exists() {
                review.new_repositories.push(path.clone());
                review.to_flatten.insert(path);
            }
        }
        Ok(review)
    }

    /// Whether the agent has put files where the commit had only a gitlink to a repository that nobody has.
    fn has_filled_broken_gitlink(&self, submodule: &Submodule) -> bool {
        if submodule.is_in_gitmodules || submodule.source.is_some() {
            return false;
        }
        fs::read_dir(self.checkout.tree.join(&submodule.path)).is_ok_and(|mut entries| entries.next().is_some())
    }

    /// Stages a submodule's move to a commit that others can fetch. For any other change, it returns the problem.
    ///
    /// `moved_to` is the other commit that the agent has checked out in it, and `staged_commit` is its gitlink's.
    async fn stage_submodule(
        &self,
        submodule: &Submodule,
        moved_to: Option<&Commit>,
        staged_commit: &Commit,
        all_submodules: &[Submodule],
    ) -> Result<Option<String>> {
        let mut expected = submodule.clone();
        if let Some(commit) = moved_to
            && let Some(source) = self.project.submodule_source_with(submodule, commit).await?
        {
            expected.commit = commit.clone();
            expected.source = Some(source);
        }

        let mut edited = Vec::new();
        for other in all_submodules {
            let is_nested = other.path != submodule.path && other.path.starts_with(&submodule.path);
            if is_nested {
                edited.extend(self.edited_files_in(other).await?);
            }
        }
        edited.extend(self.edited_files_in(&expected).await?);

        let path = submodule.path.display();
        if !edited.is_empty() {
            return Ok(Some(format!(
                "it changes {}, in the submodule {path}. That is another repository, so a commit here cannot hold the \
                 change; do the task without it, or ask the Chief",
                format_paths(&edited)
            )));
        }
        if expected.commit != submodule.commit {
            let gitlink = format!("160000,{},{path}", expected.commit);
            self.git().run(&["update-index", "--cacheinfo", &gitlink]).await?;
            return Ok(None);
        }
        if *staged_commit != submodule.commit
            && self.project.submodule_source_with(submodule, staged_commit).await?.is_none()
        {
            let commit = staged_commit.short();
            return Ok(Some(format!("it points the submodule {path} at {commit}, which nobody else can fetch")));
        }
        Ok(None)
    }

    /// The files of a submodule that differ from its commit, as paths from the top of the slot's working tree.
    async fn edited_files_in(&self, submodule: &Submodule) -> Result<Vec<PathBuf>> {
        let Some(checkout) = self.submodule_checkout(submodule) else {
            // Its folder was left empty, so all that is there now is new.
            let entries = fs::read_dir(self.checkout.tree.join(&submodule.path))?.flatten();
            return Ok(entries.map(|entry| submodule.path.join(entry.file_name())).collect());
        };
        checkout.remove_index_lock()?;
        checkout.git.run(&["read-tree", "--reset", submodule.commit.as_str()]).await?;
        let mut changes = checkout.final_changes(&self.never_committed_paths_in(&submodule.path)).await?;

        // Python leaves these wherever it imports from, and the project's own ignore patterns stop at a submodule.
        changes.untracked.retain(|path| !path.iter().any(|part| part == "__pycache__"));
        let changed = changes.tracked.into_iter().chain(changes.untracked).chain(changes.nested_repositories);
        let mut edited: Vec<_> = changed.map(|path| submodule.path.join(path)).collect();
        let unchanged_setup_files = self.unchanged_setup_files();
        edited.retain(|path| !unchanged_setup_files.contains(path));
        Ok(edited)
    }

    /// The submodules that the agent has added or renamed.
    ///
    /// `new_repositories` has those that it has committed, or that had a git directory of their own. One that it has
    /// only run `git submodule add` for shows in `.gitmodules` alone.
    pub(super) async fn new_submodules(&self, new_repositories: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if !self.checkout.tree.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let staged = Gitmodules::in_index(self.git()).await?;
        let committed = Gitmodules::at(self.git(), "HEAD").await?;

        let checked_out = self.state().submodules;
        let is_known = |path: &PathBuf| {
            committed.name_at(path).is_some() || checked_out.iter().any(|submodule| submodule.path == *path)
        };
        let mut paths = staged.paths();
        paths.retain(|path| new_repositories.contains(path) || !is_known(path));
        Ok(paths)
    }
}
