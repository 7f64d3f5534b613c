//! Records the tasks that the user's branch has gained or lost by any means other than `crewbus ship`.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Name, Refusal, StackId, TaskId,
    delegation::{Event, ReportLanded, TaskCommit},
    task::ShippingState,
};

use super::require_revision;
use crate::{
    Context, Decided,
    query::stack_reply,
    state::{Stack, Tasks},
};

impl Tasks {
    pub(crate) fn report_landed(&self, request: &ReportLanded, cx: &mut Context) -> Decided {
        let ReportLanded { stack: id, revision, landed, doubtful, lost } = request;
        let stack = self.require_stack(id)?;
        require_revision(stack, *revision)?;

        let mut stacked: BTreeSet<&TaskId> = stack.tasks.iter().map(|stacked| &stacked.task.id).collect();
        let mut shipped: BTreeSet<&TaskId> = stack.shipped.iter().map(|shipped| &shipped.id).collect();
        self.note_reverted_tasks_that_landed(id, stack, landed, &mut stacked, cx)?;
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

    /// Tells the Chief of each task that has landed although it was taken out. One that has left the stack joins it
    /// again, and is added to `stacked`, so that it can ship from there like any other.
    fn note_reverted_tasks_that_landed<'a>(
        &self,
        id: &StackId,
        stack: &'a Stack,
        landed: &[TaskCommit],
        stacked: &mut BTreeSet<&'a TaskId>,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let landed: BTreeSet<&TaskId> = landed.iter().map(|landing| &landing.id).collect();
        for TaskCommit { id: task_id, .. } in stack.withdrawn.iter().filter(|task| landed.contains(&task.id)) {
            if stacked.insert(task_id) {
                let task = self.find_task(task_id, &cx.archive)?;
                self.record_stacked(id, task, None, ShippingState::TakenOut, stacked.len() - 1, cx);
            }
            let notice = format!(
                "{task_id} has reached {}, although you had taken it out. `crewbus task revert {task_id}` undoes it.",
                id.base
            );
            cx.send_notice(&Name::chief(), &notice);
        }
        Ok(())
    }
}
