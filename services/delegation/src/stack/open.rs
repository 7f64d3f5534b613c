//! Opens a stack, and records what a judge has noticed about its branches.

use crewbus_protocol::{
    Code, Refusal, Role, StackId,
    delegation::{Event, OpenStack, ReportStackProblem, ReportStrayCommit, StackProblem},
    limits,
    task::ShippingState,
};

use crate::{Context, Decided, common::text::truncate_task_text, query::stack_reply, state::Tasks};

/// How many stray commits of one stack the Chief is asked about. The oldest makes way for a new one.
const MAX_STRAY_COMMITS: usize = 20;

impl Tasks {
    pub(crate) fn open_stack(&self, request: &OpenStack, cx: &mut Context) -> Decided {
        let OpenStack { stack: id, repository_name, is_primary } = request;
        let stacks = self.stacks.get(&id.repository);
        let is_unchanged = self.stack(id).is_some()
            && stacks.is_some_and(|stacks| repository_name.is_none() || stacks.name == *repository_name)
            && (!is_primary || self.base_or_primary(&id.repository, None) == Some(&id.base));
        if !is_unchanged {
            self.require_room_for_stack(id)?;
            self.keep_early_tasks_from(&id.repository, cx);
            let repository_name = repository_name.clone();
            cx.record(Event::StackOpened { stack: id.clone(), repository_name, is_primary: *is_primary });
        }
        stack_reply(id)
    }

    /// Opens the stack unless it is open already.
    pub(super) fn ensure_stack(&self, id: &StackId, cx: &mut Context) -> Result<(), Refusal> {
        if self.stack(id).is_none() {
            self.require_room_for_stack(id)?;
            self.keep_early_tasks_from(&id.repository, cx);
            cx.record(Event::StackOpened { stack: id.clone(), repository_name: None, is_primary: false });
        }
        Ok(())
    }

    fn require_room_for_stack(&self, id: &StackId) -> Result<(), Refusal> {
        let count = self.stacks.get(&id.repository).map_or(0, |stacks| stacks.by_base.len());
        if self.stack(id).is_none() && count >= limits::MAX_STACKS {
            let message = format!("the crew works for {count} branches of this repository; delete some that are done");
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }

    pub(crate) fn report_stack_problem(&self, request: &ReportStackProblem, cx: &mut Context) -> Decided {
        let id = &request.stack;
        let mut problem = request.problem.clone();
        let is_missing = matches!(problem, Some(StackProblem::BaseMissing { .. }));
        let holds_its_task = self.being_worked_on_by(cx.caller_name()).any(|entry| self.is_for_stack(&entry.task, id));
        if !(cx.caller_has_role(Role::Judge) || cx.caller_has_role(Role::Chief) || (is_missing && holds_its_task)) {
            return Err(Code::Forbidden.because("only a judge reports on a stack"));
        }

        if is_missing && self.is_unused(id) {
            if self.stack(id).is_some() {
                cx.record(Event::StackClosed { stack: id.clone(), moved_to: None });
            }
            return stack_reply(id);
        }
        if let Some(StackProblem::Error { cause }) = &mut problem {
            *cause = truncate_task_text(cause);
            self.fail_approved_offer(id, cause, cx);
        }
        self.ensure_stack(id, cx)?;
        if self.stack(id).and_then(|stack| stack.problem.as_ref()) != problem.as_ref() {
            cx.record(Event::StackProblemChanged { stack: id.clone(), problem });
        }
        stack_reply(id)
    }

    /// Whether closing the stack would lose nothing.
    fn is_unused(&self, id: &StackId) -> bool {
        let has_done_tasks =
            self.stack(id).is_some_and(|stack| !stack.tasks.iter().all(|stacked| stacked.is(ShippingState::TakenOut)));
        !has_done_tasks && self.unfinished_for_stack(id).next().is_none()
    }

    pub(crate) fn report_stray_commit(&self, request: &ReportStrayCommit, cx: &mut Context) -> Decided {
        let ReportStrayCommit { stack: id, commit, replaces } = request;
        let mut commits = self.require_stack(id)?.stray_commits.clone();
        if !commits.contains(commit) {
            commits.retain(|earlier| !replaces.contains(earlier));
            if commits.len() == MAX_STRAY_COMMITS {
                commits.remove(0);
            }
            commits.push(commit.clone());
            cx.record(Event::StrayCommitsChanged { stack: id.clone(), commits });
        }
        stack_reply(id)
    }
}
