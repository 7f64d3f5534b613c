//! Records the tasks that the user's branch has gained or lost by any means other than `crewbus ship`.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Refusal, TaskId,
    delegation::{Event, ReportLanded},
    task::ShippingState,
};

use super::require_revision;
use crate::{Context, Decided, query::stack_reply, state::Tasks};

impl Tasks {
    pub(crate) fn report_landed(&self, request: &ReportLanded, cx: &mut Context) -> Decided {
        let ReportLanded { stack: id, revision, landed, doubtful, lost } = request;
        let stack = self.require_stack(id)?;
        require_revision(stack, *revision)?;

        let mut stacked: BTreeSet<&TaskId> = stack.tasks.iter().map(|stacked| &stacked.task.id).collect();
        let mut shipped: BTreeSet<&TaskId> = stack.shipped.iter().map(|shipped| &shipped.id).collect();
        for landing in landed {
            if !stacked.remove(&landing.id) && !shipped.remove(&landing.id) {
                return Err(Refusal::invalid("landed", format!("{} is not a task of this stack", landing.id)));
            }
            let commit = Some(landing.commit.clone());
            cx.record(Event::TaskShipped {
                task_id: landing.id.clone(),
                stack: id.clone(),
                commit,
                is_own_commit: false,
            });
        }

        for task_id in lost {
            if !shipped.remove(task_id) {
                return Err(Refusal::invalid("lost", format!("{task_id} has not shipped from this stack")));
            }
            cx.record(Event::TaskLost { task_id: task_id.clone(), stack: id.clone() });
            let mut task = self.find_task(task_id, &cx.archive)?;
            task.shipping = Some(ShippingState::TakenOut);
            task.shipped_in = None;
            cx.record(Event::TaskReverted { task_id: task_id.clone(), task: Box::new(task) });
        }

        let handed_over: BTreeSet<&TaskId> = stack.tasks_in(ShippingState::HandedOver).map(|task| &task.id).collect();
        let is_still_handed_over = |task_id: &&TaskId| handed_over.contains(task_id) && stacked.contains(task_id);
        let doubtful: BTreeSet<TaskId> = doubtful.iter().filter(is_still_handed_over).cloned().collect();
        if doubtful != stack.doubtful {
            cx.record(Event::LandingDoubted { stack: id.clone(), tasks: doubtful });
        }
        stack_reply(id)
    }
}
