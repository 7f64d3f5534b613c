//! Finds the ready tasks that cannot start, because someone holds a lease on one of their files.

use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Refusal, Resource, Target, TaskId, delegation::List, lease::Lease, resource::ResourceIndex, task::TaskState,
};
use serde::Serialize;

const MAX_LISTED: usize = 100;

#[derive(Serialize)]
pub struct FileWait {
    pub task_id: TaskId,
    pub title: String,
    pub target: Option<Target>,
    /// The leased resource that is in the way.
    pub resource: Resource,
    /// The fence of that lease.
    pub fence: Fence,
}

/// It looks at the first page of ready tasks.
pub async fn find(client: &Client, leases: &[Lease]) -> Result<Vec<FileWait>, Refusal> {
    let mut leased = ResourceIndex::<Fence>::default();
    for lease in leases {
        leased.insert(&lease.fence, &lease.resources);
    }

    let ready = client.call(&List { state: Some(TaskState::Ready), cursor: None }).await?.tasks;
    let waits = ready.iter().filter_map(|task| {
        let (fence, resource) = leased.overlapping(&task.files).next()?;
        Some(FileWait {
            task_id: task.id.clone(),
            title: task.title.clone(),
            target: task.target(),
            resource: resource.clone(),
            fence: *fence,
        })
    });
    Ok(waits.take(MAX_LISTED).collect())
}
