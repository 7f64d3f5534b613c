//! Applies the events about the integration branch of a release without stacks, which only ever merged things in.

use crewbus_protocol::{
    Repository, StackId,
    task::{Commit, Merge},
};

use crate::state::Tasks;

impl Tasks {
    pub(super) fn on_base_followed(&mut self, merge: &Merge) {
        self.canceled_triage.remove(&merge.repository);
        self.move_old_head(merge);
    }

    pub(super) fn move_old_head(&mut self, merge: &Merge) {
        self.old_heads.insert(merge.repository.clone(), merge.commit.clone());
        self.old_shipping.entry(merge.repository.clone()).or_default();
    }

    pub(super) fn on_ship_approved(&mut self, repository: &Repository, commit: &Commit) {
        self.old_shipping.entry(repository.clone()).or_default().approved = Some(commit.clone());
    }

    pub(super) fn on_ship_ended(&mut self, repository: &Repository, commit: &Commit, problem: Option<&str>) {
        let shipping = self.old_shipping.entry(repository.clone()).or_default();
        // An approval is good for one try, whether or not that succeeds.
        shipping.approved.take_if(|approved| approved == commit);
        if problem.is_none() {
            shipping.shipped = Some(commit.clone());
        }
    }

    pub(super) fn on_branch_converted(&mut self, id: &StackId, base_commit: &Commit, head: &Commit) {
        self.old_heads.remove(&id.repository);
        self.old_shipping.remove(&id.repository);

        let stack = self.stack_mut(id);
        stack.base_commit = Some(base_commit.clone());
        stack.head = Some(head.clone());
        stack.mark_stale();
    }
}
