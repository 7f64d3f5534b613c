//! What happens to leases without a request: time passes, runs end, and delegation asks for a task's files.

use crewbus_protocol::{
    Fence, Name, Resource, ServiceName, TaskId,
    lease::{EndReason, Event, Lease},
    service_message::{AgentUpdate, GrantAction, ServiceMessage},
};

use crate::{Cx, Leases, acquire::distinct, table::Obstacle};

impl Leases {
    pub(crate) fn expire(&self, fence: Fence, cx: Cx) {
        if let Some(lease) = self.held.get(&fence) {
            self.end(lease, lease.resources.clone(), EndReason::Expired, cx);
        }
    }

    pub(crate) fn follow_run(&self, news: AgentUpdate, cx: Cx) {
        for lease in self.held_by(&news.name).filter(|lease| lease.task_id.is_none()) {
            match news.action_on_grant(lease.run.as_ref()) {
                Some(GrantAction::Release) => self.end(lease, lease.resources.clone(), EndReason::RunEnded, cx),
                Some(GrantAction::Revoke(reason)) if !lease.revoked => {
                    cx.record_for(&lease.holder, Event::LeaseRevoked { fence: lease.fence, reason: reason.to_owned() });
                }
                _ => {}
            }
        }
        cx.confirm_quarantine(&news);
        // Its waits are decided again, and refused if it may no longer start anything.
        self.places_of(&news.name).for_each(|(_, queued)| cx.effects().wake_waiters(queued.ticket.clone()));
    }

    fn grant_to_task(&self, task_id: TaskId, holder: Name, resources: Vec<Resource>, cx: Cx) {
        let (fence, since, task_id) = (self.last_fence.next(), cx.now.wall, Some(task_id));
        let lease = Lease {
            holder,
            resources,
            fence,
            ttl_ms: None,
            shared: false,
            since,
            run: None,
            task_id,
            revoked: false,
            place: None,
        };
        cx.record_for(lease.holder.clone(), Event::LeaseGranted { lease });
    }

    pub(crate) fn obey(&self, tell: ServiceMessage, cx: Cx) {
        match tell {
            ServiceMessage::LeaseFiles { task_id, attempt, holder, files } => {
                let answer = match self.obstacles(&files, false, None).next() {
                    None => {
                        self.grant_to_task(task_id.clone(), holder, distinct(&files), cx);
                        ServiceMessage::FilesLeased { task_id, attempt }
                    }
                    Some(obstacle) => {
                        let (fence, place) = match obstacle {
                            Obstacle::Lease(lease, _) => (Some(lease.fence), None),
                            Obstacle::Waiter(place, ..) => (None, Some(place)),
                        };
                        cx.record_for(
                            holder,
                            Event::LeaseWanted { task_id: task_id.clone(), fence, queue_position: place },
                        );
                        let (holder, resource) = obstacle.agent_and_resource();
                        ServiceMessage::FilesUnavailable {
                            task_id,
                            attempt,
                            resource: resource.clone(),
                            holder: holder.clone(),
                        }
                    }
                };
                cx.send_message(ServiceName::Delegation, answer);
            }
            ServiceMessage::AddFilesToLease { task_id, holder, files } => {
                let mut resources = distinct(&files);
                resources.retain(|file| self.obstacles(std::slice::from_ref(file), false, None).next().is_none());
                match self.of_task(&task_id) {
                    _ if resources.is_empty() => {}
                    Some(lease) => cx.record_for(holder, Event::LeaseGrew { fence: lease.fence, resources }),
                    None => self.grant_to_task(task_id, holder, resources, cx),
                }
            }
            ServiceMessage::ReleaseFiles { task_id } => {
                if let Some(lease) = self.of_task(&task_id) {
                    self.end(lease, lease.resources.clone(), EndReason::Released, cx);
                }
            }
            _ => {}
        }
    }
}
