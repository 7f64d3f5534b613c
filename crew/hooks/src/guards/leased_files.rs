//! The guard in git's `pre-commit` hook, which refuses a commit to a file that is leased to someone else.

use std::{collections::BTreeSet, process::Command};

use anyhow::Result;
use crewbus_local::{environment::variable, home::Home};
use crewbus_protocol::{Code, Resource, lease, limits::MAX_RESOURCES, sanitize_line};
use crewbus_repo::Project;

use super::{LazyClient, is_git_run_by_agent};

const MAX_CONFLICTS_LISTED: usize = 10;
const FILES_PER_REQUEST: usize = MAX_RESOURCES / 2;

/// Returns a refusal if the commit has to be stopped.
pub async fn check_commit(project: &Project, client: LazyClient<'_>, warnings: &mut Vec<String>) -> Result<()> {
    let is_strict = project.draft_config().is_ok_and(|config| config.hooks.strict);
    // A local bus that nobody has started has no sessions, and a person's commit is no reason to start it.
    if !is_strict && !is_git_run_by_agent() && variable("CREWBUS_URL").is_none() && !Home::find()?.is_up() {
        return Ok(());
    }

    let problem = match find_conflicts(project, client).await {
        Ok(conflicts) if conflicts.is_empty() => return Ok(()),
        Ok(conflicts) => list_conflicts(&conflicts),
        Err(error) if is_strict => format!("the leases cannot be checked, and [hooks] strict is set: {error:#}"),
        Err(error) => {
            warnings.push(format!("crewbus could not check this commit against the leases: {error:#}"));
            return Ok(());
        }
    };
    let remedy = if is_git_run_by_agent() {
        "Commit without those files (`git restore --staged FILE`), or write to their holder."
    } else {
        "To commit anyway: git commit --no-verify\nTo end a lease: crewbus lease release FILE --force"
    };
    Err(Code::LeaseHeld.because(format!("{problem}\n{remedy}")).into())
}

fn list_conflicts(conflicts: &[String]) -> String {
    let mut text = "this commit touches files that someone else holds:".to_owned();
    for conflict in conflicts.iter().take(MAX_CONFLICTS_LISTED) {
        text += &format!("\n  {conflict}");
    }
    if conflicts.len() > MAX_CONFLICTS_LISTED {
        text += &format!("\n  and {} more", conflicts.len() - MAX_CONFLICTS_LISTED);
    }
    text
}

/// Returns a line of text for each file of the commit that is leased to someone else.
async fn find_conflicts(project: &Project, client: LazyClient<'_>) -> Result<Vec<String>> {
    let client = client.await?;
    let all_files = files_in_commit(project).await?;
    let this_worktree = project.worktree_location();

    let mut conflicts = Vec::new();
    for files in all_files.chunks(FILES_PER_REQUEST) {
        let leases = client.list_all(|cursor| lease::List { resources: files.to_vec(), holder: None, cursor }).await?;
        for lease in leases {
            // A person may commit what their session has edited in this worktree.
            let is_own = lease.holder == *client.me()
                || (!is_git_run_by_agent() && lease.place.as_ref() == Some(&this_worktree));
            if is_own {
                continue;
            }

            let task = lease.task_id.as_ref().map(|id| format!(" for task {id}")).unwrap_or_default();
            for file in files {
                if lease.resources.iter().any(|leased| leased.covers(file)) {
                    conflicts.push(format!("{} is leased to {}{task}", sanitize_line(file), lease.holder));
                }
            }
        }
    }
    Ok(conflicts)
}

/// The files that the commit changes, apart from generated ones.
async fn files_in_commit(project: &Project) -> Result<Vec<Resource>> {
    let mut paths = staged_changes_from("HEAD")?.unwrap_or_default();
    let repository = project.repository().await?;
    // A file that a merge brings in unchanged is not this commit's own change.
    if let Some(differing_from_merged) = staged_changes_from("MERGE_HEAD")? {
        paths.retain(|path| differing_from_merged.contains(path));
    }

    let config = project.draft_config().unwrap_or_default();
    paths.retain(|path| !config.is_generated(path));
    Ok(paths.iter().filter_map(|path| Resource::real_file(&repository, path)).collect())
}

/// The paths at which the index differs from `revision`, or `None` if there is no such revision.
///
/// Unlike our other git commands, this one inherits git's variables. `git commit -a` stages into a temporary index, and
/// names it in one of them.
fn staged_changes_from(revision: &str) -> Result<Option<BTreeSet<String>>> {
    let output =
        Command::new("git").args(["diff", "--cached", "--name-only", "--no-renames", "-z", revision, "--"]).output()?;
    if !output.status.success() {
        return Ok(None);
    }
    Ok(Some(String::from_utf8_lossy(&output.stdout).split_terminator('\0').map(str::to_owned).collect()))
}
