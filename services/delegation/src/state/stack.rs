//! A stack: the done tasks of one branch that the branch does not have yet, in the order in which their commits lie.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use chrono::TimeDelta;
use crewbus_protocol::{
    Branch, TaskId, Timestamp,
    delegation::{Offer, StackProblem},
    task::{Commit, ShippingState, Task},
};
use serde::{Deserialize, Serialize};

const LANDING_TIMEOUT: TimeDelta = TimeDelta::days(7);

/// The stacks of one repository.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RepositoryStacks {
    pub name: Option<String>,
    /// The branch that the crew was started on.
    pub primary: Option<Branch>,
    pub by_base: BTreeMap<Branch, Stack>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub base_commit: Option<Commit>,
    /// This is the authority, and the branch in git only mirrors it.
    pub head: Option<Commit>,
    pub revision: u64,
    /// Whether tasks have left or joined since `head` was made.
    pub is_stale: bool,
    /// From the bottom up.
    pub tasks: VecDeque<StackedTask>,
    pub offer: Option<CurrentOffer>,
    /// The handed-over tasks that may or may not have landed.
    pub doubtful: BTreeSet<TaskId>,
    /// The tasks that have shipped lately, oldest first. They are watched in case the user resets them away.
    pub shipped: VecDeque<ShippedTask>,
    /// The shipped tasks that the branch no longer has, until the Chief decides about them.
    pub lost: Vec<TaskId>,
    pub stray_commits: Vec<Commit>,
    pub problem: Option<StackProblem>,
}

/// A task of a stack. It is in the archive index too, but it may still change, or become unfinished again.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StackedTask {
    pub task: Box<Task>,
    pub is_checked: bool,
    pub handed_over_at: Option<Timestamp>,
    /// Why it has left the last offer that was approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stayed_because: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShippedTask {
    pub id: TaskId,
    /// Its own commit, as it last was.
    pub commit: Commit,
    pub shipped_in: Commit,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CurrentOffer {
    pub offer: Offer,
    pub is_approved: bool,
    /// How many times the stack has been replayed since the approval.
    pub replays: u32,
    /// Why it can no longer be approved or shipped.
    pub lapse_reason: Option<String>,
}

/// How much had been shipped of the integration branch of a release without stacks.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OldShipping {
    pub shipped: Option<Commit>,
    pub approved: Option<Commit>,
}

impl StackedTask {
    pub fn commit(&self) -> &Commit {
        &self.task.merged.as_ref().expect("a task in a stack has a commit").commit
    }

    /// When the Chief is asked about a handed-over task that has not been seen to land.
    pub fn landing_due_at(&self) -> Option<Timestamp> {
        Some(self.handed_over_at? + LANDING_TIMEOUT)
    }

    pub fn is(&self, state: ShippingState) -> bool {
        self.task.shipping == Some(state)
    }
}

impl Stack {
    pub fn position_of(&self, id: &TaskId) -> Option<usize> {
        self.tasks.iter().position(|stacked| stacked.task.id == *id)
    }

    pub fn tasks_in(&self, state: ShippingState) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(move |stacked| stacked.is(state)).map(|stacked| &*stacked.task)
    }

    /// The handed-over tasks that the Chief is asked about: the doubtful ones, or else those that are long overdue.
    pub fn tasks_in_question(&self, now: Timestamp) -> impl Iterator<Item = &StackedTask> {
        self.tasks.iter().filter(move |stacked| {
            if self.doubtful.is_empty() {
                stacked.landing_due_at().is_some_and(|due_at| due_at <= now)
            } else {
                self.doubtful.contains(&stacked.task.id)
            }
        })
    }

    /// The offer, unless it has lapsed.
    pub fn live_offer(&self) -> Option<&CurrentOffer> {
        self.offer.as_ref().filter(|current| current.lapse_reason.is_none())
    }

    pub fn approved_offer(&self) -> Option<&Offer> {
        self.live_offer().filter(|current| current.is_approved).map(|current| &current.offer)
    }

    /// The unshipped tasks that an offer names, from the bottom up. Some of its others may have landed meanwhile.
    pub fn tasks_of(&self, offer: &Offer) -> Vec<&Task> {
        let offered = BTreeSet::from_iter(&offer.tasks);
        self.tasks_in(ShippingState::Unshipped).filter(|task| offered.contains(&task.id)).collect()
    }

    /// Whether a live offer either names each unshipped task, or leaves it out on purpose.
    pub fn is_all_offered(&self) -> bool {
        let Some(CurrentOffer { offer, .. }) = self.live_offer() else { return false };
        let known: BTreeSet<&TaskId> = offer.tasks.iter().chain(&offer.left_out).collect();
        self.tasks_in(ShippingState::Unshipped).all(|task| known.contains(&task.id))
    }

    /// For each unshipped task, the unshipped ones that it cannot ship without. They all lie beneath it.
    pub fn needs_by_task(&self) -> BTreeMap<&TaskId, Vec<&TaskId>> {
        let mut needs_by_task: BTreeMap<&TaskId, Vec<&TaskId>> = BTreeMap::new();
        let mut children: BTreeMap<&TaskId, Vec<&TaskId>> = BTreeMap::new();
        let mut latest_repair = None;
        for task in self.tasks_in(ShippingState::Unshipped) {
            let mut needs: Vec<&TaskId> = task.after.iter().filter(|id| needs_by_task.contains_key(id)).collect();
            needs.extend(children.remove(&task.id).unwrap_or_default());
            needs.extend(latest_repair);
            needs_by_task.insert(&task.id, needs);

            for parent in &task.parents {
                children.entry(parent).or_default().push(&task.id);
            }
            if task.is_base_repair() {
                latest_repair = Some(&task.id);
            }
        }
        needs_by_task
    }

    /// Notes that the head no longer holds exactly the stack's tasks.
    pub fn mark_stale(&mut self) {
        self.is_stale = true;
        self.revision += 1;
    }

    pub fn lapse_offer(&mut self, reason: String) {
        if let Some(current) = &mut self.offer {
            current.lapse_reason.get_or_insert(reason);
        }
    }

    /// Lapses the offer if it names this task. `what_happened` follows the task's id.
    pub fn lapse_offer_of(&mut self, id: &TaskId, what_happened: &str) {
        if self.live_offer().is_some_and(|current| current.offer.tasks.contains(id)) {
            self.lapse_offer(format!("{id} {what_happened}"));
        }
    }
}
