//! The state and the rules of the `a2a` service.
//!
//! Invariants:
//!
//! - A caller's message adds at most one task.
//! - A caller sees only its own inbound tasks.
//! - An inbound task that has ended never changes.
//! - If two workers try to send the same outbound task, only one may.

mod apply;
mod archive_keys;
mod directory;
mod inbound;
mod job_verbs;
mod list;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
};

use crewbus_protocol::{
    Code, Name, Refusal, ServiceName, TaskId, Timestamp,
    a2a::{Event, InboundTask, OutboundTask, PendingRequest, RemoteAgent, Request},
    service_message::ServiceMessage,
};
use crewbus_replica::{ArchiveIndex, Cause, Context, Effects, Outcome, Service};
use serde::{Deserialize, Serialize};

/// The key on which the jobs wait for pending work. Every event wakes it.
///
/// A caller waits on its task's id. That has no space in it, so the two cannot collide.
const PENDING_WORK_KEY: &str = "pending work";

/// The saved state of the `a2a` service.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct A2aAdapter {
    /// Counts the events, so that the jobs can wait for the next one.
    version: u64,
    remotes: BTreeMap<Name, RemoteAgent>,
    /// The crew's agents that callers may address by name.
    exposed: BTreeSet<Name>,
    /// A task stays here until it has ended and its last change has been pushed. Then it is archived.
    #[serde(rename = "hires")]
    inbound_tasks: BTreeMap<TaskId, InboundTask>,
    /// The callers' requests that wait for `delegation` to reply, by request key.
    pending: BTreeMap<String, PendingRequest>,
    #[serde(rename = "errands")]
    outbound_tasks: BTreeMap<TaskId, OutboundTask>,
}

impl Service for A2aAdapter {
    const NAME: ServiceName = ServiceName::A2a;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Infallible;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if is_only_for_jobs(request) {
            cx.require_own_service()?;
        }
        match request {
            Request::RemoteAgent(remote) => self.add_remote(remote, cx),
            Request::Remove(request) => self.remove_remote(&request.name, cx),
            Request::Expose(request) => self.expose(request, cx),
            Request::ShowDirectory(_) => directory::directory_reply().into(),

            Request::Send(request) => self.send(request, cx),
            Request::Cancel(request) => self.cancel(&request.id, cx),
            Request::SetPush(request) => self.set_push(request, cx),
            Request::Show(request) => self.show(request, cx),
            Request::List(request) => self.list(request, cx),

            Request::ShowPendingWork(request) => self.show_pending_work(request.version, cx),
            Request::UpdateStatus(request) => self.update_status(request, cx),
            Request::MarkPushed(request) => self.mark_pushed(request, cx),
            Request::ShowOutboundTask(request) => self.show_outbound_task(&request.task_id),
            Request::UpdateOutboundTask(request) => self.update_outbound_task(request, cx),
        }
    }

    fn react(&self, cause: Cause<Self::Timer>, cx: &mut Context<Self>) {
        if let Cause::Message(ServiceMessage::ForwardedReply { request_key, reply }) = cause {
            self.on_delegation_reply(request_key, &reply, cx);
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Self::Timer>) {
        self.version += 1;
        effects.wake_waiters(PENDING_WORK_KEY);
        self.apply_event(event, at, effects);
    }
}

fn is_only_for_jobs(request: &Request) -> bool {
    matches!(
        request,
        Request::ShowPendingWork(_)
            | Request::UpdateStatus(_)
            | Request::MarkPushed(_)
            | Request::ShowOutboundTask(_)
            | Request::UpdateOutboundTask(_)
    )
}

impl A2aAdapter {
    /// Finds an inbound task, in memory or in the archive.
    fn find_task(&self, id: &TaskId, archive: &ArchiveIndex) -> Result<InboundTask, Refusal> {
        match self.inbound_tasks.get(id) {
            Some(task) => Ok(task.clone()),
            None => archive.get(&archive_keys::task(id))?.ok_or_else(|| task_not_found(id)),
        }
    }

    /// Finds an inbound task that the caller may see. Another caller's is refused as if it did not exist. The adapter's
    /// own jobs see them all.
    fn find_visible_task(&self, id: &TaskId, cx: &Context<Self>) -> Result<InboundTask, Refusal> {
        let task = self.find_task(id, &cx.archive)?;
        let caller = cx.caller_name();
        if task.caller == *caller || *caller == Self::NAME.sender_name() { Ok(task) } else { Err(task_not_found(id)) }
    }
}

fn task_not_found(id: &TaskId) -> Refusal {
    Code::NotFound.because(format!("you have no task {id}"))
}

fn require_unfinished(task: &InboundTask) -> Result<(), Refusal> {
    let stage = task.stage();
    if stage.is_final() {
        return Err(Code::TaskFinished.because(format!("{} is {stage}", task.id)));
    }
    Ok(())
}

/// Records an event about an inbound task. Only the task's caller and the Chief may see it.
fn record_for_caller(caller: &Name, event: Event, cx: &mut Context<A2aAdapter>) {
    cx.record_private(caller, vec![caller.clone()], event);
}
