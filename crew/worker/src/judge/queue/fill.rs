//! Chooses the next candidate, and stacks it on the others.
//!
//! That takes up to three steps, because the driver has to look things up in between: find the base, load the next
//! submission, and start the candidate.

use std::time::Duration;

use crewbus_protocol::task::Commit;

use super::{
    Action, Base, CandidateId, Entry, LoadedSubmission, MergeQueue, RECHECK_INTERVAL, Source, UnmergedReason, WaitsFor,
};

/// How often the owner's branch is tried again after errors have kept it from being checked.
const BRANCH_RETRY_INTERVAL: Duration = Duration::from_secs(30);

impl Entry {
    /// Nothing can be stacked on a candidate that is still making its merge, or that is running alone.
    fn blocks_new_candidates(&self) -> bool {
        self.result.is_none() && (self.merge.is_none() || self.must_run_alone)
    }
}

impl MergeQueue {
    /// Begins to add one candidate, if there is room for it.
    pub(super) fn fill(&mut self) {
        let Some(branch) = &self.branch else { return };
        let is_full = self.stack.len() >= branch.parallel_checks;
        if self.board.is_none() || is_full || self.stack.iter().any(Entry::blocks_new_candidates) {
            return;
        }
        let last_merge = self.stack.iter().rev().find_map(|entry| entry.merge.clone());
        self.actions.push(Action::FindBase {
            last_merge,
            integration_head: self.head.clone(),
            branch_tip: branch.tip.clone(),
        });
    }

    /// The owner's commits and the crew's submissions take turns, so that neither can keep the other waiting.
    pub(super) fn choose_next_candidate(&mut self, base: Base) {
        let is_branchs_turn = !self.branch_had_last_turn || self.pending.is_empty();
        if is_branchs_turn && self.should_merge_owners_branch(&base) {
            let triage = self.board.as_ref().and_then(|board| board.triage.clone());
            self.start(Source::OwnersBranch { triage }, base);
        } else if let Some(task) = self.pending.pop_front() {
            self.actions.push(Action::LoadSubmission { task, base });
        }
    }

    pub(super) fn on_submission_loaded(&mut self, base: Base, submission: Option<LoadedSubmission>) {
        let Some(LoadedSubmission { id, waits_for }) = submission else { return self.choose_next_candidate(base) };
        let should_check = match waits_for {
            WaitsFor::Judge => true,
            WaitsFor::Review => !self.rechecked.contains(&id.fence),
            WaitsFor::Chief => false,
        };
        if waits_for != WaitsFor::Judge {
            self.rechecked.insert(id.fence);
        }

        if should_check {
            self.start(Source::Submission(id), base);
        } else {
            self.choose_next_candidate(base);
        }
    }

    fn should_merge_owners_branch(&self, base: &Base) -> bool {
        let is_red = self.is_base_red();
        let is_stacked_already = self.stack.iter().any(|entry| entry.submission.is_none());
        // A red base is checked with nothing ahead of it.
        if is_stacked_already || (is_red && !self.stack.is_empty()) {
            return false;
        }

        let is_needed = is_red || !base.has_tip;
        let last_try = match &self.unmerged_tip {
            Some(last_try) if last_try.commit == *self.tip() => last_try,
            _ => return is_needed,
        };
        let waited = self.now - last_try.tried_at;
        match last_try.reason {
            UnmergedReason::Errors => is_needed && waited > BRANCH_RETRY_INTERVAL,
            UnmergedReason::Broken { was_triage_in_review } => {
                let may_pass_now = self.is_triage_in_review() && !was_triage_in_review;
                is_red && (may_pass_now || waited > RECHECK_INTERVAL)
            }
        }
    }

    fn start(&mut self, source: Source, base: Base) {
        self.last_id += 1;
        let id = CandidateId(self.last_id);
        let submission = match &source {
            Source::Submission(submission) => Some(submission.clone()),
            Source::OwnersBranch { .. } => None,
        };
        self.branch_had_last_turn = submission.is_none();

        let submissions_ahead = self.stack.iter().filter_map(|entry| entry.submission.as_ref());
        let tasks_ahead = submissions_ahead.map(|submission| submission.task.clone()).collect();
        self.actions.push(Action::Start { id, source, base: base.commit, tasks_ahead });
        let is_front = self.stack.is_empty();
        if is_front {
            self.actions.push(Action::MoveToFront(id));
        }

        self.stack.push_back(Entry {
            id,
            submission,
            tip: self.tip().clone(),
            base_has_tip: base.has_tip,
            merge: None,
            knows_it_is_front: is_front,
            must_run_alone: false,
            result: None,
        });
    }

    fn tip(&self) -> &Commit {
        &self.branch.as_ref().expect("the branch is read before a base is looked for").tip
    }
}
