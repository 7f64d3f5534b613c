//! Adds files to a task during an attempt. Nobody can predict every file that the work will change, so a task gains
//! those that its holder changes, unless another task has them.

use crewbus_protocol::{
    Resource, ServiceName,
    delegation::{AddFiles, Event},
    limits,
    service_message::ServiceMessage,
    task::Task,
};

use crate::{
    Context, Decided,
    common::{permissions::require_may_commit, replies::task_reply},
    state::Tasks,
};

impl Tasks {
    /// This does not wait for the `lease` service, which leaves out any file that is leased to someone else. The judge
    /// asks `lease` before it merges, and so finds such a conflict.
    pub(crate) fn add_files(&self, request: &AddFiles, cx: &mut Context) -> Decided {
        let AddFiles { id, fence, files } = request;
        let task = &self.require_claim(id, Some(*fence), cx)?.task;
        require_may_commit(task, cx)?;
        // A repair of the base takes no files, so that no lease can ever block it.
        if task.is_base_repair() {
            return task_reply(id);
        }

        let free_files = files.iter().filter(|file| !self.is_held_by_another_task(file, id));
        let added = record_added_files(task, free_files, cx);
        if !added.is_empty() {
            let holder = cx.caller_name().clone();
            let message = ServiceMessage::AddFilesToLease { task_id: id.clone(), holder, files: added };
            cx.send_message(ServiceName::Lease, message);
        }
        task_reply(id)
    }
}

/// Adds those of `files` that the task's own do not cover, for as long as it has room. It returns the ones it added.
pub(crate) fn record_added_files<'a>(
    task: &Task,
    files: impl IntoIterator<Item = &'a Resource>,
    cx: &mut Context,
) -> Vec<Resource> {
    let mut added: Vec<Resource> = Vec::new();
    for file in files {
        if task.files.len() + added.len() >= limits::MAX_RESOURCES {
            break;
        }
        let is_covered = task.files.iter().chain(&added).any(|own| own.covers(file));
        if !is_covered {
            added.push(file.clone());
        }
    }

    if !added.is_empty() {
        let named_files = Some(task.given_files().len());
        cx.record(Event::TaskFilesAdded { task_id: task.id.clone(), files: added.clone(), named_files });
    }
    added
}
