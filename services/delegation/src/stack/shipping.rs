//! Shipping: the Chief approves an offer. A judge or the Chief's own command then ships it, and reports how that went.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Code, Refusal, Repository, StackId, TaskId,
    delegation::{ApproveTasks, Event, Offer, ReportShipped, Ship, Shipment, TaskCommit},
    task::{Commit, ShippingState, Task},
};
use crewbus_replica::Reply;

use super::offers::require_no_approval;
use crate::{
    Context, Decided,
    query::stack_reply,
    state::{Stack, Tasks},
};

impl Tasks {
    pub(crate) fn ship(&self, request: &Ship, cx: &mut Context) -> Decided {
        let Ship { repository, commit, .. } = request;
        let mut stacks = self.all_stacks().filter(|(id, _)| id.repository == *repository);
        if let Some((id, stack)) = stacks.find(|(_, stack)| is_named_by(stack, request)) {
            self.approve(id, stack, request, cx)?;
        } else if request.offer.is_none() && self.old_heads.contains_key(repository) {
            // The conversion of the old branch carries this approval over.
            cx.record(Event::ShipApproved { repository: repository.clone(), commit: commit.clone() });
        } else {
            return Err(lapsed("the work has changed since"));
        }
        shipment_reply(repository, commit)
    }

    fn approve(&self, id: StackId, stack: &Stack, request: &Ship, cx: &mut Context) -> Result<(), Refusal> {
        let number = match stack.offer.as_ref().filter(|current| is_offer_named_by(&current.offer, request)) {
            Some(current) => {
                if let Some(reason) = &current.lapse_reason {
                    return Err(lapsed(reason));
                }
                current.offer.number
            }
            None => {
                let offer = self.offer_of(stack, &[], cx).ok_or_else(|| lapsed("there is nothing left to ship"))?;
                let number = offer.number;
                cx.record(Event::OfferMade { stack: id.clone(), offer });
                number
            }
        };
        cx.record(Event::OfferApproved { stack: id, number });
        Ok(())
    }

    pub(crate) fn approve_tasks(&self, request: &ApproveTasks, cx: &mut Context) -> Decided {
        let id = &request.stack;
        let stack = self.require_stack(id)?;
        require_no_approval(id, stack)?;

        let mut unchosen: BTreeMap<&TaskId, &Task> =
            stack.tasks_in(ShippingState::Unshipped).map(|task| (&task.id, task)).collect();
        for TaskCommit { id: task_id, commit } in &request.tasks {
            if unchosen.remove(task_id).and_then(Task::reviewed_commit) != Some(commit) {
                let message = format!("{task_id} has changed since you read it, so nothing is approved; read it again");
                return Err(Code::StaleFence.because(message));
            }
        }
        let except: Vec<TaskId> = unchosen.into_keys().cloned().collect();
        let offer = self.offer_of(stack, &except, cx).filter(|offer| offer.tasks.len() == request.tasks.len());
        let Some(offer) = offer else {
            return Err(Refusal::invalid("tasks", "one of them needs a task that is left out; leave it out too"));
        };

        let number = offer.number;
        cx.record(Event::OfferMade { stack: id.clone(), offer: Offer { is_requested: true, ..offer } });
        cx.record(Event::OfferApproved { stack: id.clone(), number });
        stack_reply(id)
    }

    pub(crate) fn report_shipped(&self, request: &ReportShipped, cx: &mut Context) -> Decided {
        let ReportShipped { stack: id, offer: number, landed, problem } = request;
        let stack = self.require_stack(id)?;
        // An offer that lapsed while it was being shipped has shipped all the same.
        let current = stack.offer.as_ref().filter(|current| current.offer.number == *number && current.is_approved);
        let Some(offer) = current.map(|current| &current.offer) else {
            return Err(Code::StaleFence.because("that offer is no longer waiting to be shipped"));
        };

        if let Some(problem) = problem {
            self.fail_approved_offer(id, problem, cx);
            return shipment_reply(&id.repository, &offer.commit);
        }
        if landed.is_empty() {
            for task in stack.tasks_of(offer) {
                cx.record(Event::TaskHandedOver { task_id: task.id.clone(), stack: id.clone() });
            }
        }
        let mut stacked: BTreeSet<&TaskId> = stack.tasks.iter().map(|stacked| &stacked.task.id).collect();
        // A judge may have seen some of them on the branch, and reported them already.
        for landing in landed.iter().filter(|landing| stacked.remove(&landing.id)) {
            let commit = Some(landing.commit.clone());
            cx.record(Event::TaskShipped {
                task_id: landing.id.clone(),
                stack: id.clone(),
                commit,
                is_own_commit: true,
            });
        }
        cx.record(Event::OfferEnded { stack: id.clone(), number: *number, problem: None });
        shipment_reply(&id.repository, &offer.commit)
    }
}

/// Whether the request approves this stack's offer or, if it names no offer, the stack's present head.
fn is_named_by(stack: &Stack, request: &Ship) -> bool {
    let names_head = request.offer.is_none()
        && stack.head.as_ref() == Some(&request.commit)
        && !stack.is_stale
        && stack.tasks_in(ShippingState::Unshipped).next().is_some();
    names_head || stack.offer.as_ref().is_some_and(|current| is_offer_named_by(&current.offer, request))
}

fn is_offer_named_by(offer: &Offer, request: &Ship) -> bool {
    match request.offer {
        Some(number) => offer.number == number,
        None => offer.old_commits.contains(&request.commit),
    }
}

fn lapsed(reason: &str) -> Refusal {
    Code::StaleFence.because(format!("that offer has lapsed, because {reason}; `crewbus ship` shows what there is now"))
}

fn shipment_reply(repository: &Repository, commit: &Commit) -> Decided {
    Reply::success(&Shipment { repository: repository.clone(), commit: commit.clone() }).into()
}
