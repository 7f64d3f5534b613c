//! What happens to leases without a request: time passes, runs end, and delegation asks for a task's files.

use crewbus_protocol::{
    Fence, Name, Resource, ServiceName, TaskId,
    between::{News, RunVerdict, Tell},
    lease::{Ending, Event, Lease},
};

use crate::{Cx, Leases, acquire::distinct, table::Obstacle};

impl Leases {
    pub(crate) fn expire(&self, fence: Fence, cx: Cx) {
        if let Some(lease) = self.held.get(&fence) {
            self.end(lease, lease.resources.clone(), Ending::Expired, cx);
        }
    }

    pub(crate) fn follow_run(&self, news: News, cx: Cx) {
        for lease in self.held_by(&news.name).filter(|lease| lease.task_id.is_none()) {
            match news.verdict_on(lease.run.as_ref()) {
                Some(RunVerdict::Free) => self.end(lease, lease.resources.clone(), Ending::RunEnded, cx),
                Some(RunVerdict::Revoke(reason)) if !lease.revoked => {
                    cx.record_for(&lease.holder, Event::LeaseRevoked { fence: lease.fence, reason: reason.to_owned() });
                }
                _ => {}
            }
        }
        cx.confirm_quarantine(&news);
        // Its waits are decided again, and refused if it may no longer start anything.
        self.places_of(&news.name).for_each(|(_, queued)| cx.effects().wake(queued.ticket.clone()));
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

    pub(crate) fn obey(&self, tell: Tell, cx: Cx) {
        match tell {
            Tell::LeaseFiles { task_id, attempt, holder, files } => {
                let answer = match self.obstacles(&files, false, None).next() {
                    None => {
                        self.grant_to_task(task_id.clone(), holder, distinct(&files), cx);
                        Tell::FilesLeased { task_id, attempt }
                    }
                    Some(obstacle) => {
                        let (fence, place) = match obstacle {
                            Obstacle::Lease(lease, _) => (Some(lease.fence), None),
                            Obstacle::Waiter(place, ..) => (None, Some(place)),
                        };
                        cx.record_for(holder, Event::LeaseWanted { task_id: task_id.clone(), fence, place });
                        let (holder, resource) = obstacle.agent_and_resource();
                        Tell::FilesHeld { task_id, attempt, resource: resource.clone(), holder: holder.clone() }
                    }
                };
                cx.tell(ServiceName::Delegation, answer);
            }
            Tell::GrowFiles { task_id, holder, files } => {
                let mut resources = distinct(&files);
                resources.retain(|file| self.obstacles(std::slice::from_ref(file), false, None).next().is_none());
                match self.of_task(&task_id) {
                    _ if resources.is_empty() => {}
                    Some(lease) => cx.record_for(holder, Event::LeaseGrew { fence: lease.fence, resources }),
                    None => self.grant_to_task(task_id, holder, resources, cx),
                }
            }
            Tell::ReleaseFiles { task_id } => {
                if let Some(lease) = self.of_task(&task_id) {
                    self.end(lease, lease.resources.clone(), Ending::Released, cx);
                }
            }
            _ => {}
        }
    }
}
