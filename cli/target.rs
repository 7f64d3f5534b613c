//! The repository and the branch that a command is about: those of the current directory, or those that its flags name.

use std::path::Path;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Branch, Target,
    delegation::{Add, Show},
    sanitize_line,
    task::Task,
};
use crewbus_repo::{Project, block_on, config};
use crewbus_views::target::TargetFilter;

use crate::output::{note, warn};

/// The flags that narrow a command to one repository or branch.
#[derive(Clone, clap::Args)]
pub struct TargetArgs {
    /// Only what is for this repository: its name, or a path such as `.`
    #[arg(long, value_name = "NAME|PATH")]
    pub repository: Option<String>,
    /// Only what is for this branch of yours
    #[arg(long)]
    pub branch: Option<Branch>,
}

impl TargetArgs {
    /// The repository that `--repository` gives the path of, if it gives one. A plain word is always a name.
    pub async fn project_at_path(&self) -> Result<Option<Project>> {
        let is_path = |text: &&str| text.contains('/') || matches!(*text, "." | "..");
        match self.repository.as_deref().filter(is_path).map(Path::new) {
            Some(path) if path.is_dir() => Project::containing(path).await,
            _ => Ok(None),
        }
    }

    pub async fn filter(&self) -> Result<TargetFilter> {
        let repository = match self.project_at_path().await? {
            Some(project) => Some(project.repository().await?.to_string()),
            None => self.repository.clone(),
        };
        Ok(TargetFilter { repository, branch: self.branch.clone() })
    }
}

/// The repository of the current directory, with that worktree's own settings and branch.
pub async fn users_project() -> Result<Option<Project>> {
    Ok(Project::current().await?.map(Project::as_users_worktree))
}

/// The repository and the branch that a task added in the current directory belongs to, if that is in a repository.
pub fn here() -> Result<Option<Target>> {
    block_on(async || match users_project().await? {
        Some(project) => Ok(Some(project.target().await?)),
        None => Ok(None),
    })
}

/// The same as [`here`], for a command that adds tasks. It says so if they are not for the branch that is checked out.
pub async fn for_new_tasks() -> Result<Option<Target>> {
    let Some(project) = users_project().await? else { return Ok(None) };
    note_other_base(&project).await?;
    Ok(Some(project.target().await?))
}

/// Says so if the setting `base` names another branch than the one that is checked out.
pub async fn note_other_base(project: &Project) -> Result<()> {
    if !project.is_slot()
        && let Some(base) = project.configured_base()?
        && let Some(checked_out) = project.checked_out_branch().await?
        && checked_out != base
    {
        let path = config::PATH;
        note(sanitize_line(format!("This is for {base}, as `base` in {path} says, and not for {checked_out}.")));
    }
    Ok(())
}

/// Says which repository the bus has chosen for a task that was added from outside any.
pub fn note_chosen_repository(request: &Add, added: &Task) {
    if request.repository.is_none()
        && let Some(target) = added.target()
    {
        note(sanitize_line(format!("This is for {target}.")));
    }
}

/// Says so if a new task comes after one whose change it will not start with.
pub async fn note_blockers_elsewhere(task: &Add, client: &Client) -> Result<()> {
    let Some(repository) = &task.repository else { return Ok(()) };
    for id in &task.after {
        let blocker = client.call(&Show { id: id.clone() }).await?.task;
        if let Some(other) = blocker.target()
            && (other.repository != *repository || (other.base.is_some() && other.base != task.base))
        {
            warn(format!("{id} is for {other}, so the new task will not have its change to build on"));
        }
    }
    Ok(())
}
