//! Works out which tasks would wait for which, once some drafts are recorded.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Refusal, TaskId, limits,
    task::{ShippingState, TaskState},
};

use super::draft::Draft;
use crate::{
    Context,
    state::{BlockersByTask, Tasks},
};

impl Tasks {
    /// Whether a task that names this blocker has to wait for it, which is so unless it is done. A blocker that is
    /// canceled, taken out or unknown is refused.
    pub(crate) fn must_wait_for(&self, blocker: &TaskId, cx: &Context) -> Result<bool, Refusal> {
        if self.live.contains_key(blocker) {
            return Ok(true);
        }
        let task = self.find_task(blocker, &cx.archive)?;
        if task.shipping == Some(ShippingState::TakenOut) {
            return Err(Code::TaskFinished.because(format!("{blocker} has been reverted; leave it out")));
        }
        let state = task.state;
        if state == TaskState::Done {
            return Ok(false);
        }
        Err(Code::TaskFinished.because(format!("{blocker} is {state} and will never be done; leave it out")))
    }

    /// All the blockers of each draft, and of each parent that gains a child.
    pub(super) fn proposed_blockers(&self, drafts: &[Draft], cx: &Context) -> Result<BlockersByTask, Refusal> {
        let drafted: BTreeSet<&TaskId> = drafts.iter().map(|draft| &draft.task.id).collect();
        let mut proposed = BlockersByTask::new();

        for Draft { task, .. } in drafts {
            let id = &task.id;
            let own_blockers = proposed.entry(id.clone()).or_insert_with(|| self.blockers_to_keep(id, &drafted));
            for blocker in &task.after {
                if drafted.contains(blocker) || self.must_wait_for(blocker, cx)? {
                    own_blockers.insert(blocker.clone());
                }
            }

            // An existing task keeps its parents, which wait for it already.
            if self.live.contains_key(id) {
                continue;
            }
            for parent in &task.parents {
                if self.will_wait_for_new_child(parent, &drafted, cx)? {
                    let parents_blockers =
                        proposed.entry(parent.clone()).or_insert_with(|| self.blockers_to_keep(parent, &drafted));
                    parents_blockers.insert(id.clone());
                }
            }
        }

        require_within_blocker_limit(&proposed)?;
        Ok(proposed)
    }

    /// The current blockers that a task keeps. If it is among the `drafted` tasks, its new description replaces them
    /// all, except for its children.
    fn blockers_to_keep(&self, id: &TaskId, drafted: &BTreeSet<&TaskId>) -> BTreeSet<TaskId> {
        let Some(entry) = self.live.get(id) else { return BTreeSet::new() };
        let mut blockers = entry.task.waits_for.clone();
        if drafted.contains(id) {
            blockers.retain(|blocker| self.live.get(blocker).is_some_and(|child| child.task.parents.contains(id)));
        }
        blockers
    }

    /// A parent waits for a new child unless it is finished. One that is unknown or has been submitted is refused.
    fn will_wait_for_new_child(
        &self,
        parent: &TaskId,
        drafted: &BTreeSet<&TaskId>,
        cx: &Context,
    ) -> Result<bool, Refusal> {
        match self.live.get(parent) {
            Some(entry) if entry.task.state == TaskState::Verifying => {
                let message =
                    format!("{parent} has been submitted and takes no more children; add the task on its own");
                Err(Code::TaskClaimed.because(message))
            }
            Some(_) => Ok(true),
            None if drafted.contains(parent) => Ok(true),
            None => {
                self.find_task(parent, &cx.archive)?;
                Ok(false)
            }
        }
    }
}

fn require_within_blocker_limit(proposed: &BlockersByTask) -> Result<(), Refusal> {
    let limit = limits::MAX_BLOCKERS;
    for (id, blockers) in proposed {
        if blockers.len() > limit {
            let message = format!("{id} would have over {limit} blockers and children; split it up");
            return Err(Code::TooLarge.because(message));
        }
    }
    Ok(())
}
