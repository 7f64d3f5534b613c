//! Follows which branch a worktree has checked out, from one git command of a script to the next.

use std::{mem, path::Path};

use crewbus_repo::Project;

use super::git_command::{GitCommand, MovedRefs, Switch, is_head};

/// A worktree's branches at one point of a script. The names are short ones, such as `main`.
pub struct Checkout {
    /// The branches that an agent may not move without approval.
    pub guarded_branches: Vec<String>,
    pub current_branch: String,
    /// The branch that `git checkout -` goes back to.
    pub previous_branch: String,
}

impl Checkout {
    /// Reads the worktree that `directory` is in. Returns `None` if it has nothing to guard.
    ///
    /// The session's own repository is always guarded, and any other is guarded if `init` has attached it. A slot's
    /// repository never is.
    pub async fn read(directory: &Path, session_directory: &Path) -> Option<Self> {
        let project = project_containing(directory).await?;
        if project.is_slot() {
            return None;
        }
        let is_guarded = project.init_record_path().exists()
            || project_containing(session_directory).await?.common_dir == project.common_dir;
        if !is_guarded {
            return None;
        }

        Some(Self {
            guarded_branches: project.guarded_branches().await,
            current_branch: branch_name(&project, "HEAD").await,
            previous_branch: branch_name(&project, "@{-1}").await,
        })
    }

    /// The first guarded branch that the command may move.
    pub fn guarded_branch_moved_by(&self, command: &GitCommand) -> Option<String> {
        let MovedRefs::Named(names) = command.moved_refs() else { return self.guarded_branches.first().cloned() };
        for name in names {
            let branch = if is_head(name) { &self.current_branch } else { name.trim_start_matches("refs/heads/") };
            if self.guarded_branches.iter().any(|guarded| guarded == branch) {
                return Some(branch.to_owned());
            }
        }
        None
    }

    /// Records what the command checks out, if anything.
    pub fn apply(&mut self, command: &GitCommand) {
        match command.switch() {
            Some(Switch::Detached) => self.previous_branch = mem::take(&mut self.current_branch),
            Some(Switch::PreviousBranch) => mem::swap(&mut self.current_branch, &mut self.previous_branch),
            Some(Switch::Branch(name)) => {
                self.previous_branch = mem::replace(&mut self.current_branch, name.to_owned());
            }
            None => {}
        }
    }
}

async fn project_containing(directory: &Path) -> Option<Project> {
    Project::containing(directory).await.ok().flatten()
}

/// The name of the branch that a revision stands for. It is empty if git cannot say.
async fn branch_name(project: &Project, revision: &str) -> String {
    project.git.run(&["rev-parse", "--abbrev-ref", revision]).await.unwrap_or_default()
}
