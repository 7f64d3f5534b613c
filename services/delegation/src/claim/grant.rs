//! Grants a claim on the task that has been chosen.
//!
//! A task without files is granted at once. A task with files is first reserved, and the request stays pending while
//! the `lease` service is asked for them. If it grants them, so is the claim. If it refuses or does not answer in time,
//! the reservation ends and the request is decided again, so that it may get another task.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Fence, Name, Refusal, RunId, ServiceName, TaskId,
    delegation::{Claim, Claimed, DEFAULT_CLAIM_TTL_MS, Event, Predecessor},
    service_message::ServiceMessage,
    task::{Task, TaskState},
    truncate_to_json_bytes,
};
use crewbus_replica::{ArchiveIndex, Outcome, Reply};

use crate::{
    Context, Decided,
    attempt::cancel_reservation,
    common::delegator::record_delegation,
    state::{BOARD_CHANGED, Entry, Reservation, Tasks, WORK_AVAILABLE},
};

const MAX_PREDECESSORS: usize = 20;
const MAX_PREDECESSOR_SUMMARY_BYTES: usize = 4_000;

impl Tasks {
    pub(super) fn grant_or_reserve(
        &self,
        entry: &Entry,
        request: &Claim,
        run: Option<RunId>,
        cx: &mut Context,
    ) -> Decided {
        let task = &entry.task;
        let fence = self.last_fence.next();
        let holder = cx.caller_name().clone();
        let ttl_ms = request.ttl_ms.unwrap_or(DEFAULT_CLAIM_TTL_MS);

        if task.files.is_empty() {
            record_claim(task, fence, holder, run, ttl_ms, cx);
            return claimed_reply(&task.id, fence).into();
        }

        let lease_files = ServiceMessage::LeaseFiles {
            task_id: task.id.clone(),
            attempt: fence,
            holder: holder.clone(),
            files: task.files.clone(),
        };
        cx.send_message(ServiceName::Lease, lease_files);
        let request_key = cx.request_key.to_owned();
        cx.record(Event::TaskReserved { task_id: task.id.clone(), fence, holder, run, ttl_ms, request_key });
        Ok(Outcome::Pending)
    }

    /// An answer about a reservation that has ended is ignored, because the release of its files is on its way already.
    pub(crate) fn on_lease_message(&self, message: ServiceMessage, cx: &mut Context) {
        if cx.memory.lease_is_down {
            cx.memory.lease_is_down = false;
            cx.effects().wake_waiters(WORK_AVAILABLE);
            cx.effects().wake_waiters(BOARD_CHANGED);
        }

        match message {
            ServiceMessage::FilesLeased { task_id, attempt } => {
                let Some((task, reservation)) = self.find_reservation(&task_id, attempt) else { return };
                let Reservation { fence, holder, run, ttl_ms, request_key } = reservation;
                cx.answer_pending(request_key, claimed_reply(&task_id, *fence));
                record_claim(task, *fence, holder.clone(), run.clone(), *ttl_ms, cx);
            }
            ServiceMessage::FilesUnavailable { task_id, attempt, resource, holder } => {
                let Some((_, reservation)) = self.find_reservation(&task_id, attempt) else { return };
                let unreserved = Event::TaskUnreserved { task_id, holder: Some(holder), resource: Some(resource) };
                cx.record_for(&reservation.holder, unreserved);
                cx.retry_pending(&reservation.request_key);
            }
            ServiceMessage::FilesFreed { task_id } if self.index.blocked_by_lease.contains(&task_id) => {
                cx.record(Event::TaskFilesFreed { task_id });
            }
            _ => {}
        }
    }

    /// The `lease` service has not answered in time. Until it sends something, no task with files is offered.
    pub(crate) fn expire_reservation(&self, id: &TaskId, cx: &mut Context) {
        let Some(entry) = self.live.get(id) else { return };
        if entry.reservation.is_some() {
            cx.memory.lease_is_down = true;
            cancel_reservation(entry, cx);
        }
    }

    fn find_reservation(&self, id: &TaskId, fence: Fence) -> Option<(&Task, &Reservation)> {
        let entry = self.live.get(id)?;
        let reservation = entry.reservation.as_ref().filter(|reservation| reservation.fence == fence)?;
        Some((&entry.task, reservation))
    }
}

fn record_claim(task: &Task, fence: Fence, holder: Name, run: Option<RunId>, ttl_ms: u64, cx: &mut Context) {
    // A task that asks for capabilities is delegated only now, when it is known who has them.
    if task.to.is_none() && !task.needs.is_empty() {
        record_delegation(task, &task.delegator, &holder, ttl_ms, cx);
    }

    let task_id = task.id.clone();
    let role_limits = cx.crew.role_limits(&holder);
    cx.record_for(holder.clone(), Event::TaskClaimed { task_id, fence, holder, run, ttl_ms, role_limits });
}

fn claimed_reply(id: &TaskId, fence: Fence) -> Reply<Tasks> {
    let id = id.clone();
    let reply = Reply::from_state(move |tasks: &Tasks, archive| {
        let task = &tasks.live[&id].task;
        Ok(Claimed { predecessors: predecessors(task, archive)?, ..with_starting_points(task, tasks) })
    });
    reply.with_grant(fence)
}

fn predecessors(task: &Task, archive: &ArchiveIndex) -> Result<Vec<Predecessor>, Refusal> {
    let mut found = Vec::new();
    for id in &task.after[task.after.len().saturating_sub(MAX_PREDECESSORS)..] {
        let Some(earlier) = archive.get::<Task>(id.as_str())? else { continue };
        if earlier.state == TaskState::Done {
            // A task that an earlier release has finished has only a `result`.
            let words = earlier.summary.or(earlier.result);
            found.push(Predecessor {
                id: earlier.id,
                title: earlier.title,
                repository_name: earlier.repository_name,
                summary: words.map(|words| truncate_to_json_bytes(&words, MAX_PREDECESSOR_SUMMARY_BYTES)),
            });
        }
    }
    Ok(found)
}

/// The reply to a claim, which says what the task builds on in each repository.
fn with_starting_points(task: &Task, tasks: &Tasks) -> Claimed {
    let mut claimed = Claimed {
        task: task.clone(),
        heads: tasks.old_heads.clone(),
        bases: BTreeMap::new(),
        predecessors: Vec::new(),
    };
    for (repository, stacks) in &tasks.stacks {
        let Some(base) = task.base.as_ref().or(stacks.primary.as_ref()) else { continue };
        if task.base.is_none() {
            claimed.bases.insert(repository.clone(), base.clone());
        }
        if let Some(stack) = stacks.by_base.get(base)
            && let Some(head) = &stack.head
            && !stack.tasks.is_empty()
        {
            claimed.heads.insert(repository.clone(), head.clone());
        }
    }
    if task.goes_beneath_stack() {
        claimed.heads.clear();
    }
    claimed
}
