//! Invariants: a caller's message adds at most one task, a caller sees no hire but its own, a hire that has ended never
//! changes, and of two workers that would send one errand only one may.

mod directory;
mod hiring;
mod listing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Code, Name, Refusal, ServiceName, TaskId, Timestamp,
    a2a::{
        Event, InboundTask, OutboundTask, OutboundTaskReply, PendingRequest, PendingWork, RemoteAgent, Request,
        UpdateOutboundTask,
    },
    service_message::ServiceMessage,
};
use crewbus_replica::{Cause, Context, Effects, Outcome, Reply, Service};
use serde::{Deserialize, Serialize};

/// Woken by every change. A hire's own key is its id, which has no space.
const AGENDA: &str = "the agenda";

type Cx<'a, 'b> = &'a mut Context<'b, Bridge>;
type Decided = Result<Outcome<Bridge>, Refusal>;
type Fx<'a> = &'a mut Effects<std::convert::Infallible>;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bridge {
    version: u64,
    remotes: BTreeMap<Name, RemoteAgent>,
    exposed: BTreeSet<Name>,
    /// Until they have ended and been pushed.
    hires: BTreeMap<TaskId, InboundTask>,
    pending: BTreeMap<String, PendingRequest>,
    errands: BTreeMap<TaskId, OutboundTask>,
}

impl Bridge {
    fn agenda(&self, version: Option<u64>, cx: Cx) -> Decided {
        if cx.can_wait && version == Some(self.version) {
            return Ok(Outcome::Wait(AGENDA.to_owned()));
        }
        let ids = |is_due: fn(&InboundTask) -> bool| self.hires.values().filter(move |hire| is_due(hire));
        Reply::success(&PendingWork {
            version: self.version,
            remotes: self.remotes.values().cloned().collect(),
            open: ids(|hire| !hire.stage().is_final()).map(|hire| hire.id.clone()).collect(),
            to_push: ids(InboundTask::needs_push).map(|hire| hire.id.clone()).collect(),
            outbound_tasks: self.errands.keys().cloned().collect(),
        })
        .into()
    }

    fn track(&self, UpdateOutboundTask { task_id, from, to }: &UpdateOutboundTask, cx: Cx) -> Decided {
        let current = self.errands.get(task_id);
        if current != from.as_ref() {
            let refusal = Code::StaleRevision.because(format!("the errand of {task_id} has changed; read it again"));
            return Err(refusal.with_detail("has_ended", current.is_none()));
        }
        if let Some(errand) = to.as_ref().or(current) {
            cx.record_for(
                &errand.remote,
                Event::OutboundTaskUpdated { task_id: task_id.clone(), outbound_task: to.clone() },
            );
        }
        Reply::success(&OutboundTaskReply { task: to.clone() }).into()
    }
}

impl Service for Bridge {
    const NAME: ServiceName = ServiceName::A2a;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = std::convert::Infallible;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        use Request::*;
        if matches!(
            request,
            ShowPendingWork(_) | UpdateStatus(_) | MarkPushed(_) | ShowOutboundTask(_) | UpdateOutboundTask(_)
        ) {
            cx.require_own_service()?;
        }
        match request {
            RemoteAgent(remote) => self.add(remote, cx),
            Remove(remove) => self.remove(&remove.name, cx),
            Expose(expose) => self.expose(expose, cx),
            ShowDirectory(_) => directory::reply(),
            Send(send) => self.send(send, cx),
            Cancel(cancel) => self.cancel(&cancel.id, cx),
            SetPush(push) => self.set_push(push, cx),
            Show(show) => self.show(show, cx),
            List(list) => self.list(list, cx),
            ShowPendingWork(agenda) => self.agenda(agenda.version, cx),
            UpdateStatus(note) => self.note(note, cx),
            MarkPushed(pushed) => self.pushed(pushed, cx),
            ShowOutboundTask(errand) => {
                Reply::success(&OutboundTaskReply { task: self.errands.get(&errand.task_id).cloned() }).into()
            }
            UpdateOutboundTask(track) => self.track(track, cx),
        }
    }

    fn react(&self, cause: Cause<Self::Timer>, cx: Cx) {
        if let Cause::Message(ServiceMessage::ForwardedReply { request_key: ticket, reply }) = cause {
            self.settle(ticket, &reply, cx);
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, fx: Fx) {
        self.version += 1;
        fx.wake_waiters(AGENDA);
        match event {
            Event::RemoteAdded { remote } => _ = self.remotes.insert(remote.name.clone(), (**remote).clone()),
            Event::RemoteRemoved { name } => _ = self.remotes.remove(name),
            Event::AgentExposed { name, exposed: true } => _ = self.exposed.insert(name.clone()),
            Event::AgentExposed { name, exposed: false } => _ = self.exposed.remove(name),
            Event::InboundRequestPending { request_key: ticket, request: asking } => {
                _ = self.pending.insert(ticket.clone(), asking.clone())
            }
            Event::InboundRequestSettled { request_key: ticket, task_id, status: standing } => {
                let asking = self.pending.remove(ticket).expect("only what is pending is settled");
                task_id.iter().for_each(|id| self.take_in(id, asking.clone(), standing.as_ref(), at, fx));
            }
            Event::InboundStatusChanged { task_id, status: standing } => {
                self.change(task_id, fx, |hire| hiring::advance(hire, standing, at));
            }
            Event::PushConfigSet { task_id, id, sealed } => {
                self.change(task_id, fx, |hire| hiring::set_push(hire, id, sealed.as_ref()));
            }
            Event::InboundChangesPushed { task_id, revision } => {
                self.change(task_id, fx, |hire| hire.pushed = *revision)
            }
            Event::OutboundTaskUpdated { task_id, outbound_task: None } => _ = self.errands.remove(task_id),
            Event::OutboundTaskUpdated { task_id, outbound_task: Some(errand) } => {
                self.errands.insert(task_id.clone(), errand.clone());
            }
        }
    }
}
