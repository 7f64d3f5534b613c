//! How each recorded event changes the state.

use std::convert::Infallible;

use crewbus_protocol::{
    TaskId, Timestamp,
    a2a::{Event, InboundStatus, InboundTask, PendingRequest, PushConfig, Stage, StatusChange, Turn},
};
use crewbus_replica::Effects;

use super::{A2aAdapter, archive_keys, list::ListEntry};

/// A task keeps this many of its latest changes. A stream or a push that falls further behind misses the oldest.
const MAX_KEPT_CHANGES: usize = 16;

impl A2aAdapter {
    pub(super) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Infallible>) {
        match event {
            Event::RemoteAdded { remote } => {
                self.remotes.insert(remote.name.clone(), remote.as_ref().clone());
            }
            Event::RemoteRemoved { name } => {
                self.remotes.remove(name);
            }
            Event::AgentExposed { name, exposed: true } => {
                self.exposed.insert(name.clone());
            }
            Event::AgentExposed { name, exposed: false } => {
                self.exposed.remove(name);
            }
            Event::InboundRequestPending { request_key, request } => {
                self.pending.insert(request_key.clone(), request.clone());
            }
            Event::InboundRequestSettled { request_key, task_id, status } => {
                let request = self.pending.remove(request_key).expect("only a pending request is settled");
                if let Some(task_id) = task_id {
                    self.apply_accepted_request(task_id, request, status.as_ref(), at, effects);
                }
            }
            Event::InboundStatusChanged { task_id, status } => {
                self.change_task(task_id, effects, |task| add_status_change(task, status, at));
            }
            Event::PushConfigSet { task_id, id, sealed } => {
                self.change_task(task_id, effects, |task| set_push_config(task, id, sealed.clone()));
            }
            Event::InboundChangesPushed { task_id, revision } => {
                self.change_task(task_id, effects, |task| task.pushed = *revision);
            }
            Event::OutboundTaskUpdated { task_id, outbound_task: Some(task) } => {
                self.outbound_tasks.insert(task_id.clone(), task.clone());
            }
            Event::OutboundTaskUpdated { task_id, outbound_task: None } => {
                self.outbound_tasks.remove(task_id);
            }
        }
    }

    /// Adds a request's message and push configuration to its inbound task, and creates that task if it is new.
    fn apply_accepted_request(
        &mut self,
        id: &TaskId,
        request: PendingRequest,
        status: Option<&InboundStatus>,
        at: Timestamp,
        effects: &mut Effects<Infallible>,
    ) {
        let PendingRequest { caller, context_id, turn, push } = request;
        if let Some(turn) = &turn {
            effects.archive(archive_keys::message(&caller, &turn.message_id), id);
        }

        if status.is_some() && !self.inbound_tasks.contains_key(id) {
            let task = InboundTask {
                id: id.clone(),
                caller,
                context_id,
                changes: Vec::new(),
                turns: Vec::new(),
                pushes: Vec::new(),
                pushed: 0,
            };
            self.inbound_tasks.insert(id.clone(), task);
        }

        self.change_task(id, effects, |task| {
            if let Some(turn) = turn {
                task.turns.push(turn);
            }
            if let Some(push) = push {
                set_push_config(task, &push.id, Some(push.sealed));
            }
            if let Some(status) = status {
                add_status_change(task, status, at);
            }
        });
    }

    /// Changes an inbound task unless it has been archived, and archives it if nothing more can happen to it.
    fn change_task(&mut self, id: &TaskId, effects: &mut Effects<Infallible>, change: impl FnOnce(&mut InboundTask)) {
        let Some(task) = self.inbound_tasks.get_mut(id) else { return };
        change(task);
        effects.wake_waiters(id.to_string());

        if task.stage().is_final() && !task.needs_push() {
            task.pushes.clear();
            effects.archive(archive_keys::list_entry(task), &ListEntry::of(task));
            effects.archive(archive_keys::task(id), task);
            self.inbound_tasks.remove(id);
        }
    }
}

fn add_status_change(task: &mut InboundTask, status: &InboundStatus, at: Timestamp) {
    let revision = last_revision(task) + 1;

    // The crew's question is also a message in the task's history.
    if status.stage == Stage::InputRequired {
        task.turns.push(Turn {
            message_id: format!("{}-{revision}", task.id),
            is_from_caller: false,
            text: status.text.clone().unwrap_or_default(),
        });
    }

    task.changes.push(StatusChange { revision, at, status: status.clone() });
    let excess = task.changes.len().saturating_sub(MAX_KEPT_CHANGES);
    task.changes.drain(..excess);
}

/// Adds or replaces a push configuration or, with no `sealed`, removes it.
fn set_push_config(task: &mut InboundTask, id: &str, sealed: Option<String>) {
    // The first address is not sent the changes from before it was set.
    if task.pushes.is_empty() {
        task.pushed = last_revision(task);
    }

    task.pushes.retain(|push| push.id != id);
    if let Some(sealed) = sealed {
        task.pushes.push(PushConfig { id: id.to_owned(), sealed });
    }
}

/// It is 0 for a task that is being created, and so has no change yet.
fn last_revision(task: &InboundTask) -> u64 {
    task.changes.last().map_or(0, |change| change.revision)
}
