//! Turns the integration branch of a release without stacks into a stack, with its offer and its approval.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Refusal, Repository, StackId,
    delegation::{ConvertBranch, Event, Offer},
    task::{Commit, Merge, ShippingState, Task},
};

use super::offers::offer_topic;
use crate::{Context, Decided, query::stack_reply, state::Tasks};

impl Tasks {
    pub(crate) fn convert_branch(&self, request: &ConvertBranch, cx: &mut Context) -> Decided {
        let ConvertBranch { stack: id, head, base_commit, tasks, .. } = request;
        let is_new = self.require_stack(id)?.head.is_none();
        if !is_new || self.old_heads.get(&id.repository) != Some(head) {
            return Err(Code::StaleFence.because("that branch has been converted already"));
        }
        if tasks.iter().map(|converted| &converted.id).collect::<BTreeSet<_>>().len() < tasks.len() {
            return Err(Refusal::invalid("tasks", "a task appears twice"));
        }

        cx.record(Event::BranchConverted { stack: id.clone(), base_commit: base_commit.clone(), head: head.clone() });
        for (position, converted) in tasks.iter().enumerate() {
            let task = self.find_task(&converted.id, &cx.archive)?;
            if task.merged.is_none() || task.shipping.is_some() {
                return Err(Refusal::invalid("tasks", format!("{} is not on that branch", task.id)));
            }
            let state = if converted.is_handed_over { ShippingState::HandedOver } else { ShippingState::Unshipped };
            self.record_stacked(id, task, Some(&converted.commit), state, position, cx);
        }
        self.convert_offer(request, cx);
        stack_reply(id)
    }

    /// Puts a done task on a stack, for the next replay to build in. It keeps its commit unless `commit` is given.
    pub(super) fn record_stacked(
        &self,
        id: &StackId,
        mut task: Task,
        commit: Option<&Commit>,
        state: ShippingState,
        position: usize,
        cx: &mut Context,
    ) {
        let old = task.merged.expect("only a task with a commit is stacked");
        let commit = commit.cloned().unwrap_or(old.commit);
        task.merged = Some(Merge { branch: Some(id.base.clone()), commit, ..old });
        task.repository = Some(id.repository.clone());
        task.repository_name = task.repository_name.or(self.target_of_stack(id).repository_name);
        task.base = Some(id.base.clone());
        task.shipping = Some(state);
        task.shipped_in = None;
        task.reverted_by = task.reverted_by.filter(|reverted_by| *reverted_by != task.id);
        cx.record(Event::TaskStacked { task_id: task.id.clone(), stack: id.clone(), task: Box::new(task), position });
    }

    /// Makes the offer that an open escalation, or an approval, of the earlier release stands for.
    fn convert_offer(&self, request: &ConvertBranch, cx: &mut Context) {
        let id = &request.stack;
        let unshipped = request.tasks.iter().filter(|converted| !converted.is_handed_over);
        let is_approved = unshipped.clone().any(|converted| converted.is_approved);
        let offered = unshipped.filter(|converted| converted.is_approved || !is_approved);
        let tasks: Vec<_> = offered.map(|converted| converted.id.clone()).collect();
        if tasks.is_empty() {
            return;
        }

        let number = self.last_offer + 1;
        let offer = Offer {
            number,
            commit: request.head.clone(),
            tasks,
            left_out: Vec::new(),
            is_requested: false,
            problem: None,
            topic: self.old_offer_topic(&id.repository).cloned().unwrap_or_else(|| offer_topic(number)),
            old_commits: if is_approved { Vec::new() } else { request.offered_as.clone() },
        };
        cx.record(Event::OfferMade { stack: id.clone(), offer });
        if is_approved {
            cx.record(Event::OfferApproved { stack: id.clone(), number });
        }
    }

    /// The topic of the alarm with which the earlier release has offered the repository's work.
    pub(crate) fn old_offer_topic(&self, repository: &Repository) -> Option<&String> {
        let prefix = format!("ship {repository} ");
        self.raised_alarms.iter().find(|topic| topic.starts_with(&prefix))
    }
}
