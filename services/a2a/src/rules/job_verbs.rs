//! The verbs that only the adapter's own jobs send, to learn what there is to do and to record what they have done.

use crewbus_protocol::{
    Code, Refusal, TaskId,
    a2a::{Acknowledged, Event, MarkPushed, OutboundTaskReply, PendingWork, UpdateOutboundTask, UpdateStatus},
};
use crewbus_replica::{Context, Outcome, Reply};

use super::{A2aAdapter, PENDING_WORK_KEY, record_for_caller, require_unfinished};

impl A2aAdapter {
    pub(super) fn show_pending_work(
        &self,
        known_version: Option<u64>,
        cx: &Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        if cx.can_wait && known_version == Some(self.version) {
            return Ok(Outcome::Wait(PENDING_WORK_KEY.to_owned()));
        }

        let open = self.inbound_tasks.values().filter(|task| !task.stage().is_final());
        let to_push = self.inbound_tasks.values().filter(|task| task.needs_push());
        let work = PendingWork {
            version: self.version,
            remotes: self.remotes.values().cloned().collect(),
            open: open.map(|task| task.id.clone()).collect(),
            to_push: to_push.map(|task| task.id.clone()).collect(),
            outbound_tasks: self.outbound_tasks.keys().cloned().collect(),
        };
        Reply::success(&work).into()
    }

    pub(super) fn update_status(
        &self,
        request: &UpdateStatus,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let UpdateStatus { id, revision, status } = request;
        let task = self.find_visible_task(id, cx)?;
        require_unfinished(&task)?;
        if task.latest().revision != *revision {
            return Err(Code::StaleRevision.because(format!("{id} has changed; read it again")));
        }

        let event = Event::InboundStatusChanged { task_id: id.clone(), status: status.clone() };
        record_for_caller(&task.caller, event, cx);
        Reply::success(&Acknowledged {}).into()
    }

    pub(super) fn mark_pushed(&self, request: &MarkPushed, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if let Some(task) = self.inbound_tasks.get(&request.id)
            && task.pushed < request.revision
        {
            let event = Event::InboundChangesPushed { task_id: request.id.clone(), revision: request.revision };
            record_for_caller(&task.caller, event, cx);
        }
        Reply::success(&Acknowledged {}).into()
    }

    pub(super) fn show_outbound_task(&self, id: &TaskId) -> Result<Outcome<Self>, Refusal> {
        Reply::success(&OutboundTaskReply { task: self.outbound_tasks.get(id).cloned() }).into()
    }

    /// A compare-and-swap. A worker records a message here before it sends it, so only one worker can send it.
    pub(super) fn update_outbound_task(
        &self,
        request: &UpdateOutboundTask,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let UpdateOutboundTask { task_id, from, to } = request;
        let current = self.outbound_tasks.get(task_id);
        if current != from.as_ref() {
            let message = format!("the outbound task {task_id} has changed; read it again");
            return Err(Code::StaleRevision.because(message).with_detail("has_ended", current.is_none()));
        }

        if let Some(task) = to.as_ref().or(current) {
            let event = Event::OutboundTaskUpdated { task_id: task_id.clone(), outbound_task: to.clone() };
            cx.record_for(&task.remote, event);
        }
        Reply::success(&OutboundTaskReply { task: to.clone() }).into()
    }
}
