//! Works out whether an edit conflicts with a lease or with an earlier change, and explains that to the model.

use std::{path::Path, slice};

use chrono::{TimeDelta, Utc};
use crewbus_protocol::{
    Name,
    delegation::TaskSummary,
    lease::{Lease, UnmergedChange},
    sanitize_line,
};
use crewbus_repo::{Project, unmerged::ChangeLocation};
use crewbus_views::text::ago;

use super::file::EditedFile;

/// We cannot look at a change on another machine. After this long, we assume that it has been merged or discarded.
const MAX_REMOTE_CHANGE_AGE: TimeDelta = TimeDelta::days(7);

/// Why one of these leases keeps the agent `me` from editing the file, if one does.
pub fn find_lease_conflict(
    file: &EditedFile,
    leases: &[Lease],
    me: &Name,
    claimed_tasks: &[TaskSummary],
) -> Option<String> {
    leases.iter().find_map(|lease| {
        if lease.holder == *me {
            own_lease_conflict(file, lease, claimed_tasks)
        } else {
            Some(describe_others_lease(file, lease))
        }
    })
}

/// Even the agent's own lease is in the way if it is revoked, or is for another task or another worktree.
fn own_lease_conflict(file: &EditedFile, lease: &Lease, claimed_tasks: &[TaskSummary]) -> Option<String> {
    let path = sanitize_line(&file.path);
    if lease.revoked {
        return Some(format!("your lease on {path} has been revoked; wait half a minute and try again."));
    }
    match (&lease.task_id, &lease.place) {
        (Some(task_id), _) if !claimed_tasks.iter().any(|task| task.id == *task_id) => {
            Some(format!("{path} is leased to your other task, {task_id}, until that has a verdict. Wait for it."))
        }
        (None, Some(location)) if *location != file.worktree.location => Some(format!(
            "{path} is leased to you ({}) for a change in {}. Merge or discard that first.",
            lease.holder,
            sanitize_line(&location.worktree)
        )),
        _ => None,
    }
}

fn describe_others_lease(file: &EditedFile, lease: &Lease) -> String {
    let path = sanitize_line(&file.path);
    let holder = &lease.holder;
    let purpose = match (&lease.task_id, &lease.place) {
        (Some(task_id), _) => format!(" for task {task_id}"),
        (None, Some(location)) => format!(", who is changing it in {}", sanitize_line(&location.worktree)),
        (None, None) => String::new(),
    };
    format!(
        "{path} is leased to {holder}{purpose}. Do not change it, through the shell either. Work on other files, write \
         to {holder} with the crewbus tool `send`, or wait for the file with `lease_acquire` and wait_seconds."
    )
}

/// A note about a change to the file that an earlier session left unmerged.
///
/// Returns `None` if the agent `me` made that change in this same worktree, or if it is now merged or discarded.
pub async fn describe_unmerged_change(file: &EditedFile, change: &UnmergedChange, me: &Name) -> Option<String> {
    let here = &file.worktree.location;
    if change.agent == *me && change.place == *here {
        return None;
    }

    let worktree = sanitize_line(&change.place.worktree);
    let location = if change.place.host == here.host {
        match locate_local_change(file, change).await? {
            ChangeLocation::Worktree => format!("in the worktree {worktree}"),
            ChangeLocation::Stash => "in git's stash".to_owned(),
            ChangeLocation::Branch(branch) => format!("on the branch {}, made in {worktree}", sanitize_line(branch)),
        }
    } else if Utc::now() - change.since <= MAX_REMOTE_CHANGE_AGE {
        format!("in {worktree} on {}, unless it has been merged since", sanitize_line(&change.place.host))
    } else {
        return None;
    };

    Some(format!(
        "crewbus: {} changed {} {}, and that change is not merged. It is {location}. Read it and tell the user, since \
         yours may conflict with it.",
        change.agent,
        sanitize_line(&file.path),
        ago(change.since)
    ))
}

/// Where a change that was made on this machine is now. Returns `None` if it is merged or gone, or if git cannot say.
async fn locate_local_change(file: &EditedFile, change: &UnmergedChange) -> Option<ChangeLocation> {
    if let Ok(Some(project)) = Project::containing(Path::new(&change.place.worktree)).await {
        let mut locations = project.locate_unmerged_changes(slice::from_ref(&file.path), change.since).await.ok()?;
        return locations.pop().flatten();
    }
    // The worktree has been removed, but the change may have been committed or stashed first.
    file.worktree.project.find_in_branch_or_stash(&file.path, change.since).await.ok().flatten()
}
