//! Carries out the Chief's answers to the questions about a stack.

use crewbus_protocol::{
    Branch, Code, Refusal, StackId,
    delegation::{Add, Event, SettleStack, StackAnswer, StackProblem},
    limits,
    task::{Commit, ShippingState},
};

use crate::{
    Context, Decided,
    control::cancel_tasks,
    query::stack_reply,
    state::{Entry, Stack, Tasks},
};

impl Tasks {
    pub(crate) fn settle_stack(&self, request: &SettleStack, cx: &mut Context) -> Decided {
        let id = &request.stack;
        let stack = self.require_stack(id)?;
        match &request.answer {
            StackAnswer::Landed => {
                for stacked in stack.tasks_in_question(cx.now.wall) {
                    let task_id = stacked.task.id.clone();
                    cx.record(Event::TaskShipped { task_id, stack: id.clone(), commit: None, is_own_commit: false });
                }
            }
            StackAnswer::NotLanded => {
                for stacked in stack.tasks_in_question(cx.now.wall) {
                    cx.record(Event::TaskNotLanded { task_id: stacked.task.id.clone(), stack: id.clone() });
                }
            }
            StackAnswer::Restore => {
                for (position, task_id) in stack.lost.iter().enumerate() {
                    let task = self.find_task(task_id, &cx.archive)?;
                    self.record_stacked(id, task, None, ShippingState::Unshipped, position, cx);
                }
                cx.record(Event::LostTasksSettled { stack: id.clone() });
            }
            StackAnswer::Forget => cx.record(Event::LostTasksSettled { stack: id.clone() }),
            StackAnswer::Adopt { commit } => self.adopt(id, stack, commit, cx)?,
            StackAnswer::Move { to } => self.move_stack(id, stack, to, cx)?,
            StackAnswer::Drop => self.drop_stack(id, stack, cx)?,
        }
        stack_reply(id)
    }

    fn adopt(&self, id: &StackId, stack: &Stack, commit: &Commit, cx: &mut Context) -> Result<(), Refusal> {
        if !stack.stray_commits.contains(commit) {
            return Err(Code::AlreadyDecided.because(format!("{} is no longer in question", commit.short())));
        }
        let commits = stack.stray_commits.iter().filter(|stray| *stray != commit).cloned().collect();
        cx.record(Event::StrayCommitsChanged { stack: id.clone(), commits });

        let title = format!("Take in {}, which was committed on the crew's branch", commit.short());
        let description = Add { title, ..Add::default() }.with_target(Some(self.target_of_stack(id)));
        let task_id = self.add_maintenance_task(description, None, cx)?;
        self.submit_for_chief(&task_id, commit, "the Chief chose to take it in", cx);
        Ok(())
    }

    fn move_stack(&self, id: &StackId, stack: &Stack, to: &Branch, cx: &mut Context) -> Result<(), Refusal> {
        require_base_missing(id, stack)?;
        let new_id = StackId { repository: id.repository.clone(), base: to.clone() };
        let first_position = self.stack(&new_id).map_or(0, |new_stack| new_stack.tasks.len());
        if new_id == *id || first_position + stack.tasks.len() > limits::MAX_STACK_TASKS {
            return Err(Refusal::invalid("to", format!("{to} cannot take this work")));
        }
        self.ensure_stack(&new_id, cx)?;

        // The other branch may have a repair of its own under way, and there is only one at a time.
        let repairs: Vec<&Entry> = self.unfinished_for_stack(id).filter(|entry| entry.task.is_base_repair()).collect();
        cancel_tasks(&repairs, Some("its branch is gone"), cx);
        let moving = stack.tasks.iter().filter(|stacked| !stacked.is(ShippingState::TakenOut));
        for (position, stacked) in (first_position..).zip(moving) {
            let state =
                if stacked.is(ShippingState::Rework) { ShippingState::Rework } else { ShippingState::Unshipped };
            self.record_stacked(&new_id, (*stacked.task).clone(), None, state, position, cx);
        }
        cx.record(Event::StackClosed { stack: id.clone(), moved_to: Some(to.clone()) });
        Ok(())
    }

    fn drop_stack(&self, id: &StackId, stack: &Stack, cx: &mut Context) -> Result<(), Refusal> {
        require_base_missing(id, stack)?;
        let unfinished: Vec<&Entry> = self.unfinished_for_stack(id).collect();
        cancel_tasks(&unfinished, Some("its branch is gone"), cx);

        for stacked in stack.tasks.iter().filter(|stacked| !stacked.is(ShippingState::TakenOut)) {
            cx.record(Event::TaskTakenOut { task_id: stacked.task.id.clone(), stack: id.clone() });
        }
        cx.record(Event::StackClosed { stack: id.clone(), moved_to: None });
        Ok(())
    }
}

fn require_base_missing(id: &StackId, stack: &Stack) -> Result<(), Refusal> {
    if matches!(stack.problem, Some(StackProblem::BaseMissing { .. })) {
        return Ok(());
    }
    Err(Code::AlreadyDecided.because(format!("the branch {} is there again, so its work stays", id.base)))
}
