//! What a stack looks like from outside: its summary, and the list of its tasks.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Refusal, StackId, TaskId,
    delegation::{OfferSummary, OldBranch, ShowStack, StackEntry, StackPage, StackReply, StackSummary},
    task::{ShippingState, Task},
    verification::TestEvidence,
};
use crewbus_replica::{Page, Reply, paginate};

use crate::{
    Decided,
    state::{CurrentOffer, ShippedTask, Stack, StackedTask, Tasks},
};

impl Tasks {
    pub(crate) fn show_stack(&self, request: &ShowStack) -> Decided {
        let stack = self.require_stack(&request.stack)?;
        let first_position = match &request.cursor {
            Some(cursor) => {
                let last: u32 = cursor.parse().map_err(|_| Refusal::invalid("cursor", "it is not from this list"))?;
                last as usize + 1
            }
            None => 0,
        };

        let Page { items: tasks, cursor } = if request.shipped {
            let shipped = stack.shipped.iter().enumerate().skip(first_position);
            paginate(shipped.map(|(position, shipped)| (position, shipped_entry(shipped))))
        } else {
            let offered: BTreeSet<_> = stack.live_offer().iter().flat_map(|current| &current.offer.tasks).collect();
            let needs_by_task = stack.needs_by_task();
            let describe = |stacked: &StackedTask| {
                let id = &stacked.task.id;
                let needs = needs_by_task.get(id).into_iter().flatten().copied().cloned().collect();
                entry(stacked, needs, offered.contains(id))
            };
            let stacked = stack.tasks.iter().enumerate().skip(first_position);
            paginate(stacked.map(|(position, stacked)| (position, describe(stacked))))
        };
        Reply::success(&StackPage { stack: self.summarize_stack(request.stack.clone(), stack), tasks, cursor }).into()
    }

    pub(crate) fn summarize_stack(&self, id: StackId, stack: &Stack) -> StackSummary {
        let stacks = &self.stacks[&id.repository];
        let is_primary = stacks.primary.as_ref() == Some(&id.base);
        let has_untried_tests = |task: &&Task| task.tests.as_ref().is_some_and(TestEvidence::has_untried_tests);
        StackSummary {
            repository_name: stacks.name.clone(),
            is_primary,
            base_commit: stack.base_commit.clone(),
            head: stack.head.clone(),
            revision: stack.revision,
            is_stale: stack.is_stale,
            unshipped: stack.tasks_in(ShippingState::Unshipped).count(),
            handed_over: stack.tasks_in(ShippingState::HandedOver).count(),
            offer: stack.offer.as_ref().map(|current| summarize_offer(current, stack)),
            triage: self.triage_of(&id.repository, Some(&id.base)).cloned(),
            is_in_doubt: !stack.doubtful.is_empty(),
            problem: stack.problem.clone(),
            stray_commits: stack.stray_commits.clone(),
            untried_tests: stack.tasks_in(ShippingState::Unshipped).find(has_untried_tests).map(|task| task.id.clone()),
            old_branch: if is_primary && stack.head.is_none() { self.old_branch(&id) } else { None },
            id,
        }
    }

    fn old_branch(&self, id: &StackId) -> Option<OldBranch> {
        let head = self.old_heads.get(&id.repository)?.clone();
        let shipping = self.old_shipping.get(&id.repository)?;
        Some(OldBranch { head, shipped: shipping.shipped.clone(), approved: shipping.approved.clone() })
    }
}

/// The reply that the verbs on stacks give: the stack, as it is once the request's events have been applied.
pub(crate) fn stack_reply(id: &StackId) -> Decided {
    let id = id.clone();
    Reply::from_state(move |tasks: &Tasks, _| {
        Ok(StackReply { stack: tasks.stack(&id).map(|stack| tasks.summarize_stack(id.clone(), stack)) })
    })
    .into()
}

fn summarize_offer(current: &CurrentOffer, stack: &Stack) -> OfferSummary {
    let offered = stack.tasks_of(&current.offer);
    let last_position = offered.last().and_then(|task| stack.position_of(&task.id));
    let is_at_the_bottom =
        offered.iter().zip(stack.tasks_in(ShippingState::Unshipped)).all(|(offered, lowest)| offered.id == lowest.id);
    let lapse_after_approval = current.lapse_reason.as_ref().filter(|_| current.is_approved);
    OfferSummary {
        number: current.offer.number,
        commit: current.offer.commit.clone(),
        is_approved: current.is_approved,
        has_lapsed: current.lapse_reason.is_some(),
        is_checked: is_at_the_bottom && last_position.is_none_or(|position| stack.tasks[position].is_checked),
        replays: current.replays,
        problem: lapse_after_approval.or(current.offer.problem.as_ref()).cloned(),
    }
}

fn entry(stacked: &StackedTask, needs: Vec<TaskId>, is_offered: bool) -> StackEntry {
    let task = &stacked.task;
    StackEntry {
        id: task.id.clone(),
        title: task.title.clone(),
        commit: stacked.commit().clone(),
        after: task.after.clone(),
        needs,
        patch_of: task.patch_of.clone(),
        is_checked: stacked.is_checked,
        is_offered,
        handed_over_at: stacked.handed_over_at,
        is_taken_out: stacked.is(ShippingState::TakenOut),
        awaits_rework: stacked.is(ShippingState::Rework),
        stayed_because: stacked.stayed_because.clone(),
        is_repair: task.is_base_repair(),
        shipped_in: None,
    }
}

fn shipped_entry(shipped: &ShippedTask) -> StackEntry {
    StackEntry {
        id: shipped.id.clone(),
        title: String::new(),
        commit: shipped.commit.clone(),
        after: Vec::new(),
        needs: Vec::new(),
        patch_of: None,
        is_checked: true,
        is_offered: false,
        handed_over_at: None,
        is_taken_out: false,
        awaits_rework: false,
        stayed_because: None,
        is_repair: false,
        shipped_in: Some(shipped.shipped_in.clone()),
    }
}
