//! Collects what a command has left in a slot: first its commits, and then its final files.

mod commits;
mod files;
mod not_changes;
mod submodules;

use std::path::{Path, PathBuf};

use anyhow::Result;
use crewbus_protocol::task::Commit;

use super::Slot;
use crate::{config::SubmissionRules, config_values::PathPattern, screening::list_paths};

/// What a task and the settings say about which files belong in a result.
pub struct TaskRules<'a> {
    pub named_files: &'a [PathPattern],
    pub limits: &'a SubmissionRules,
}

/// The work that a command has left.
pub struct CollectedWork {
    /// The id of the git tree that has the final files.
    pub tree: String,
    /// The reasons, if any, why the work cannot be submitted. `tree` then has any submodule at fault as plain files, so
    /// that nothing is lost.
    pub problems: Vec<String>,
    /// Describes the new files that were too many or too large to store. `tree` lacks them.
    pub excess: Option<String>,
    /// The agent's last commit, for the next attempt to start from. It is `None` if that could point to a submodule's
    /// commit which only this slot had.
    pub usable_head: Option<Commit>,
}

impl Slot {
    /// Imports the agent's commits, and stages every change except what `setup` made.
    ///
    /// A repository that the agent has created inside the working tree becomes plain files. Without `rules`, which is
    /// for work that is only kept as leftovers, there are no limits.
    pub(super) async fn collect_work(&self, rules: Option<&TaskRules<'_>>) -> Result<CollectedWork> {
        let given = self.head()?;
        let git_state = self.collect_commits().await?;
        let mut problems = Vec::new();
        if git_state.rebase_origin.is_some() {
            problems.push("it has left a rebase unfinished, so its commits are kept as they were before it".to_owned());
        }
        if !git_state.submodules_with_side_work.is_empty() {
            problems.push(format!(
                "it has left a stash or a branch of its own in the submodule {}. That is another repository, so a \
                 commit here cannot hold that work; do the task without it, or ask the Chief",
                format_paths(&git_state.submodules_with_side_work)
            ));
        }

        let gitlinks = self.review_gitlinks(&git_state).await?;
        problems.extend(gitlinks.problems);
        let head = self.head()?;
        let agent_head = git_state.rebase_origin.clone().unwrap_or(head);
        let mut usable_head = if gitlinks.to_flatten.is_empty() { Some(agent_head) } else { None };
        self.checkout.remove_from_index(&Vec::from_iter(gitlinks.to_flatten)).await?;

        let mut new_repositories = gitlinks.new_repositories;
        let staged = self.stage_changes(&git_state, rules).await?;
        new_repositories.extend(staged.nested_repositories);
        problems.extend(self.nested_worktree_problems(&git_state.nested_worktrees).await?);
        let new_submodules = self.new_submodules(&new_repositories).await?;
        if !new_submodules.is_empty() {
            let paths = format_paths(&new_submodules);
            problems.push(format!("it adds or moves the submodule {paths}, which only the Chief can do"));
        }

        let named_files = rules.map_or(&[][..], |rules| rules.named_files);
        if problems.is_empty() && (git_state.left_behind.is_some() || !git_state.work_elsewhere.is_empty()) {
            self.unstage_what_is_no_change(&self.head()?, named_files).await?;
            let has_changed_files = !self.git().staged_changes(&self.head()?).await?.is_empty();
            match &git_state.left_behind {
                Some(commit) if !has_changed_files => self.move_to(commit).await?,
                Some(commit) if *commit != given => problems.push(
                    "it has committed its work, and then changed other files on another commit; the next attempt starts \
                     from its commits"
                        .to_owned(),
                ),
                _ => {}
            }
            if let Some(commit) = &git_state.left_behind {
                usable_head = usable_head.and(Some(commit.clone()));
            }
            if !has_changed_files && !git_state.work_elsewhere.is_empty() && self.head()? == given {
                problems.push(format!(
                    "it has left all its work in a stash or on a branch that is not checked out, which is kept as {}; \
                     bring that work into the working tree",
                    git_state.work_elsewhere.join(", ")
                ));
            }
        }

        self.unstage_what_is_no_change(&given, named_files).await?;
        let tree = self.git().run(&["write-tree"]).await?;
        Ok(CollectedWork { tree, problems, excess: staged.excess, usable_head })
    }

    /// The paths that a command has changed so far. The command may still be running.
    pub async fn changed_so_far(&self) -> Result<Vec<String>> {
        let mut changes = self.checkout.changes(&self.never_committed_paths_in(Path::new(""))).await?;
        let setup_paths = self.setup_paths_to_exclude();
        changes.untracked.retain(|path| !setup_paths.contains(path));

        let untouched = self.as_checked_out(&self.head()?, &Vec::from_iter(changes.tracked.iter().cloned())).await?;
        changes.tracked.retain(|path| !untouched.contains(path));

        let paths = changes.tracked.into_iter().chain(changes.untracked);
        Ok(paths.map(|path| path.to_string_lossy().into_owned()).collect())
    }
}

fn format_paths(paths: &[PathBuf]) -> String {
    list_paths(&paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>())
}
