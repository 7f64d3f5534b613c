//! A submission must not change a file that is leased to someone else.
//!
//! An agent can write any file in its slot, so this is where leases are enforced.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_nats::retry_transient;
use crewbus_protocol::{
    Resource,
    delegation::Show,
    lease::{self, Lease},
    limits,
};
use crewbus_queue::Finding;

use super::{Gate, Merged, Submitted};

const FILES_PER_REQUEST: usize = limits::MAX_RESOURCES / 2;

pub struct LeasesAreRespected;

#[async_trait(?Send)]
impl Gate for LeasesAreRespected {
    async fn after_merge(&self, submitted: &Submitted<'_>, merged: &Merged<'_>) -> Result<Option<Finding>> {
        // The submissions that wait for a repair keep their files, so a repair that respected leases could wait for
        // ever.
        if submitted.task.is_base_repair() {
            return Ok(None);
        }
        let context = submitted.context;
        let mut paths = merged.changed_paths.to_vec();
        paths.retain(|path| !submitted.config.is_generated(path));

        let activity = format!("[{}] listing leases", context.name());
        for files in context.file_resources(&paths).chunks(FILES_PER_REQUEST) {
            let request = |cursor| lease::List { resources: files.to_vec(), holder: None, cursor };
            let leases = retry_transient(&activity, || context.client.list_all(request)).await?;
            for lease in leases {
                if let Some(file) = files.iter().find(|file| overlaps(&lease, file))
                    && let Some(objection) = objection_to_change(file, &lease, submitted, merged).await?
                {
                    return Ok(Some(objection));
                }
            }
        }
        Ok(None)
    }
}

fn overlaps(lease: &Lease, file: &Resource) -> bool {
    lease.resources.iter().any(|leased| leased.covers(file) || file.covers(leased))
}

/// Decides whether `lease` forbids the submission's change to `file`.
async fn objection_to_change(
    file: &Resource,
    lease: &Lease,
    submitted: &Submitted<'_>,
    merged: &Merged<'_>,
) -> Result<Option<Finding>> {
    let reason = format!("it changes {file}, which is leased to {}", lease.holder);
    let Some(other_task) = &lease.task_id else {
        if submitted.task.holder.as_ref() == Some(&lease.holder) {
            return Ok(None);
        }
        // The lease may have been taken while the submission was held, and its files were free.
        if submitted.task.has_released_files() {
            return Ok(Some(Finding::returned(
                format!("{reason}; it is tried again once that file is free"),
                vec![file.clone()],
            )));
        }
        return Ok(Some(Finding::rejected(format!("{reason}; leave that file as it is"))));
    };

    // Work that was held has let other tasks start on its files. It came first, so any conflict is theirs to resolve.
    if *other_task == submitted.task.id
        || merged.tasks_ahead.contains(other_task)
        || submitted.task.has_released_files()
    {
        return Ok(None);
    }
    // A task's lease ends a moment after its attempt does, or after its submission is held.
    let other = submitted.context.call(&Show { id: other_task.clone() }).await?.task;
    if other.holder.is_none() || other.has_released_files() {
        return Ok(None);
    }
    let reason = format!("{reason} for {other_task}; it is tried again once that file is free");
    Ok(Some(Finding::returned(reason, vec![file.clone()])))
}
