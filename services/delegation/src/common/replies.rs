//! The reply that most verbs give: the task, as it is once the request's events have been applied.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Resource, TaskId,
    delegation::{Overlap, TaskReply},
    error::success_reply,
    task::{Task, TaskState},
};
use crewbus_replica::Reply;
use serde_json::value::RawValue;

use crate::{
    Decided,
    state::{Tasks, task_not_found},
};

const MAX_OVERLAPS: usize = 10;

pub(crate) fn task_reply(id: &TaskId) -> Decided {
    reply(id, 0)
}

/// Like [`task_reply`], and it also lists some of the unfinished tasks that name the same files.
pub(crate) fn task_reply_with_overlaps(id: &TaskId) -> Decided {
    reply(id, MAX_OVERLAPS)
}

fn reply(id: &TaskId, max_overlaps: usize) -> Decided {
    let id = id.clone();
    Reply::json_from_state(move |tasks: &Tasks, archive| {
        if let Some(entry) = tasks.live.get(&id) {
            let overlaps = find_overlaps(tasks, &entry.task, max_overlaps);
            return Ok(success_reply(&TaskReply { task: &entry.task, overlaps }));
        }
        // An archived task is JSON already, so it goes into the reply without being decoded.
        let task: Box<RawValue> = archive.get(id.as_str())?.ok_or_else(|| task_not_found(&id))?;
        Ok(success_reply(&TaskReply { task, overlaps: Vec::new() }))
    })
    .into()
}

/// Other tasks that name one of this task's files, each listed once, in the order of their ids.
fn find_overlaps(tasks: &Tasks, task: &Task, max_overlaps: usize) -> Vec<Overlap> {
    let can_need_files = |id: &TaskId| {
        let other = &tasks.live[id].task;
        !matches!(other.state, TaskState::Failed | TaskState::Abandoned) && !other.has_released_files()
    };
    let overlapping = tasks.index.named_files.overlapping(&task.files);
    let others = overlapping.filter(|(other, _)| **other != task.id && can_need_files(other));
    let by_task: BTreeMap<&TaskId, &Resource> = others.take(max_overlaps).collect();
    by_task.into_iter().map(|(id, resource)| Overlap { task_id: id.clone(), resource: resource.clone() }).collect()
}
