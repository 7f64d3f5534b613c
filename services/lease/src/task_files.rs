//! The lease on a task's files, which `delegation` asks for, extends and ends by service messages.
//!
//! Such a lease is exclusive and has no TTL. A task does not wait in the queue: if its files are not free, `delegation`
//! is notified when the obstacle is gone, and asks again.

use std::slice;

use crewbus_protocol::{
    Fence, Name, Resource, ServiceName, TaskId,
    lease::{EndReason, Event, Lease},
    service_message::ServiceMessage,
};
use crewbus_replica::Context;

use crate::state::{Leases, Mode, Obstacle, distinct};

impl Leases {
    pub(crate) fn handle_task_files_message(&self, message: ServiceMessage, cx: &mut Context<Self>) {
        match message {
            ServiceMessage::LeaseFiles { task_id, attempt, holder, files } => {
                let answer = self.lease_task_files(task_id, attempt, holder, &files, cx);
                cx.send_message(ServiceName::Delegation, answer);
            }
            ServiceMessage::AddFilesToLease { task_id, holder, files } => {
                self.add_free_files(task_id, holder, &files, cx);
            }
            ServiceMessage::ReleaseFiles { task_id } => {
                if let Some(lease) = self.task_lease(&task_id) {
                    self.end_lease(lease, EndReason::Released, cx);
                }
            }
            _ => {}
        }
    }

    /// Leases all of the files or none, and returns the answer for `delegation`.
    fn lease_task_files(
        &self,
        task_id: TaskId,
        attempt: Fence,
        holder: Name,
        files: &[Resource],
        cx: &mut Context<Self>,
    ) -> ServiceMessage {
        let Some(obstacle) = self.obstacle_to_task(files) else {
            self.grant_to_task(task_id.clone(), holder, distinct(files), cx);
            return ServiceMessage::FilesLeased { task_id, attempt };
        };

        cx.record_for(holder, task_blocked_event(task_id.clone(), obstacle));
        ServiceMessage::FilesUnavailable {
            task_id,
            attempt,
            resource: obstacle.resource().clone(),
            holder: obstacle.agent().clone(),
        }
    }

    /// Adds those of the files that are free to the task's lease, or grants it one if it has none.
    fn add_free_files(&self, task_id: TaskId, holder: Name, files: &[Resource], cx: &mut Context<Self>) {
        let mut free_files = distinct(files);
        free_files.retain(|file| self.obstacle_to_task(slice::from_ref(file)).is_none());
        if free_files.is_empty() {
            return;
        }
        match self.task_lease(&task_id) {
            Some(lease) => cx.record_for(holder, Event::LeaseGrew { fence: lease.fence, resources: free_files }),
            None => self.grant_to_task(task_id, holder, free_files, cx),
        }
    }

    fn obstacle_to_task<'a>(&'a self, files: &'a [Resource]) -> Option<Obstacle<'a>> {
        self.obstacles(files, Mode::Exclusive, None).next()
    }

    fn grant_to_task(&self, task_id: TaskId, holder: Name, files: Vec<Resource>, cx: &mut Context<Self>) {
        let lease = Lease {
            holder: holder.clone(),
            resources: files,
            fence: self.last_fence.next(),
            ttl_ms: None,
            shared: false,
            since: cx.now.wall,
            run: None,
            task_id: Some(task_id),
            revoked: false,
            place: None,
        };
        cx.record_for(holder, Event::LeaseGranted { lease });
    }
}

fn task_blocked_event(task_id: TaskId, obstacle: Obstacle) -> Event {
    match obstacle {
        Obstacle::Lease(overlap) => {
            Event::LeaseWanted { task_id, fence: Some(overlap.lease.fence), queue_position: None }
        }
        Obstacle::Waiter { position, .. } => {
            Event::LeaseWanted { task_id, fence: None, queue_position: Some(position) }
        }
    }
}
