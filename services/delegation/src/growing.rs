//! Nobody can predict every file, so a task gains the free ones that its holder changes.

use std::slice;

use crewbus_protocol::{
    Resource, ServiceName,
    delegation::{AddFiles, Event},
    limits,
    service_message::ServiceMessage,
    task::Task,
};

use crate::{Cx, Decided, Tasks, views::task_reply};

/// Records those of `files` that the task lacks, as far as it has room, and gives them.
pub(crate) fn add_files<'a>(task: &Task, files: impl Iterator<Item = &'a Resource>, cx: Cx) -> Vec<Resource> {
    let mut new: Vec<Resource> = Vec::new();
    for file in files {
        if task.files.len() + new.len() < limits::MAX_RESOURCES
            && !task.files.iter().chain(&new).any(|own| own.covers(file))
        {
            new.push(file.clone());
        }
    }
    if !new.is_empty() {
        cx.record(Event::TaskFilesAdded { task_id: task.id.clone(), files: new.clone() });
    }
    new
}

impl Tasks {
    /// Whether no other task's attempt has any of this.
    pub(crate) fn is_free_for(&self, task: &Task, file: &Resource) -> bool {
        self.index.files.overlapping(slice::from_ref(file)).all(|(id, _)| *id == task.id)
    }

    /// Lease leaves out a file that it has given to someone else. The judge asks lease, and so finds that out.
    pub(crate) fn grow(&self, AddFiles { id, fence, files }: &AddFiles, cx: Cx) -> Decided {
        let task = &self.own_claim(id, Some(*fence), &cx)?.task;
        crate::rights::may_commit(task, &cx)?;
        let files =
            add_files(task, files.iter().filter(|file| !task.is_base_repair() && self.is_free_for(task, file)), cx);
        if !files.is_empty() {
            cx.send_message(
                ServiceName::Lease,
                ServiceMessage::AddFilesToLease { task_id: id.clone(), holder: cx.caller_name().clone(), files },
            );
        }
        task_reply(id)
    }
}
