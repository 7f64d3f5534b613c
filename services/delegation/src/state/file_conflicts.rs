//! Which ready tasks cannot start because someone else has their files.

use std::{iter, slice};

use crewbus_protocol::{Name, Resource, TaskId};

use super::{
    Tasks,
    entry::Entry,
    ready_queue::{ContendedResource, ReadyQueue},
};

/// A resource that someone holds, and that overlaps the files that a task needs.
pub(crate) struct FileConflict<'a> {
    pub resource: &'a Resource,
    pub holder: &'a Name,
    /// The task that it is held for. It is `None` for a lease that belongs to no task.
    pub held_for: Option<&'a TaskId>,
}

impl Tasks {
    /// The known conflicts with these files: first those with tasks, and then those with other leases.
    pub(crate) fn file_conflicts<'a>(&'a self, files: &'a [Resource]) -> impl Iterator<Item = FileConflict<'a>> {
        let with_tasks = self.index.held_files.overlapping(files).filter_map(|(id, resource)| {
            let grant = self.live[id].grant()?;
            Some(FileConflict { resource, holder: grant.holder, held_for: Some(id) })
        });
        let with_leases = self.index.blocking_leases.overlapping(files).filter_map(|(id, resource)| {
            let lease = self.live[id].blocking_lease.as_ref()?;
            Some(FileConflict { resource, holder: &lease.holder, held_for: None })
        });
        with_tasks.chain(with_leases)
    }

    /// Whether any part of `file` belongs to the attempt or the reservation of a task other than `id`.
    pub(crate) fn is_held_by_another_task(&self, file: &Resource, id: &TaskId) -> bool {
        self.index.held_files.overlapping(slice::from_ref(file)).any(|(other, _)| other != id)
    }

    /// The tasks of a queue that could start now, most urgent first. It calls `on_skip` for each task that it newly
    /// finds in conflict, so that the caller can have the task moved to that resource's group.
    pub(crate) fn startable_tasks<'a>(
        &'a self,
        queue: &'a ReadyQueue,
        mut on_skip: impl FnMut(&Entry, FileConflict),
    ) -> impl Iterator<Item = &'a Entry> {
        let mut cursor = queue.cursor();
        iter::from_fn(move || {
            loop {
                let entry = &self.live[cursor.next()?];
                if let Some(resource) = &entry.skipped_for {
                    if self.is_still_taken(resource) {
                        // This skips the rest of its group too.
                        continue;
                    }
                    cursor.include_next_in_group(resource, entry.urgency());
                }

                let Some(conflict) = self.file_conflicts(&entry.task.files).next() else { return Some(entry) };
                if entry.blocking_lease.is_none() {
                    on_skip(entry, conflict);
                }
            }
        })
    }

    pub(crate) fn has_startable_task(&self, queue: &ReadyQueue) -> bool {
        self.startable_tasks(queue, |_, _| {}).next().is_some()
    }

    fn is_still_taken(&self, resource: &ContendedResource) -> bool {
        match resource {
            ContendedResource::OwnFile(file) => self.file_conflicts(slice::from_ref(file)).next().is_some(),
            ContendedResource::Covering(covering) => {
                self.file_conflicts(slice::from_ref(covering)).any(|conflict| conflict.resource.covers(covering))
            }
        }
    }
}
