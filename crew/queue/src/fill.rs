//! Chooses the next candidate, and builds it on the others.

use std::time::Duration;

use crewbus_protocol::task::Commit;

use super::{
    Action, CandidateId, Entry, FailureReason, LoadedSubmission, MergeQueue, RECHECK_INTERVAL, Situation, Source,
    WaitsFor,
};

/// How often a replay is tried again after errors.
const REPLAY_RETRY_INTERVAL: Duration = Duration::from_secs(30);

impl Entry {
    /// Nothing can be built on a candidate that is still making its commit, or that is running alone.
    fn blocks_new_candidates(&self) -> bool {
        self.result.is_none() && (self.merge.is_none() || self.must_run_alone)
    }
}

impl MergeQueue {
    /// Begins to add one candidate, if there is room for it.
    pub(super) fn fill(&mut self) {
        let Some(branch) = &self.branch else { return };
        let parallel_checks = branch.parallel_checks;
        let is_full = self.candidates.len() >= parallel_checks;
        if self.board.is_none() || is_full || self.candidates.iter().any(Entry::blocks_new_candidates) {
            return;
        }

        let is_replaying = self.candidates.iter().any(|entry| entry.submission.is_none());
        // The turn after a replay is only for the submissions that have been waiting.
        if self.pending.is_empty() && !is_replaying {
            self.submissions_before_replay = 0;
        }
        let is_replays_turn = self.submissions_before_replay == 0 || self.head.is_none();
        if is_replays_turn && !is_replaying && self.should_replay() {
            // It waits for the checks that are running, which finish on their old base.
            if self.candidates.is_empty() {
                self.submissions_before_replay = parallel_checks;
                let triage = self.board.as_ref().and_then(|board| board.triage.clone());
                self.start(Source::Replay { triage }, self.situation().tip);
            }
        } else if self.base_for_submission().is_some()
            && let Some(task) = self.pending.pop_front()
        {
            self.actions.push(Action::LoadSubmission(task));
        }
    }

    pub(super) fn on_submission_loaded(&mut self, submission: Option<LoadedSubmission>) {
        let Some(LoadedSubmission { id, waits_for }) = submission else { return self.fill() };
        let should_check = match waits_for {
            WaitsFor::Judge => true,
            WaitsFor::Review => !self.rechecked.contains(&id.fence),
            WaitsFor::Chief => false,
        };
        if waits_for != WaitsFor::Judge {
            self.rechecked.insert(id.fence);
        }
        if !should_check {
            return self.fill();
        }

        self.submissions_before_replay = self.submissions_before_replay.saturating_sub(1);
        let base = self.base_for_submission().expect("a submission is loaded only if it has a base");
        self.start(Source::Submission(id), base);
    }

    /// The commit of the last candidate that has one, or else the head. A new stack has none until its first replay
    /// has ended. That takes only a moment, so it is not worth a second slot and its `setup`.
    fn base_for_submission(&self) -> Option<Commit> {
        let head = self.head.as_ref()?;
        Some(self.candidates.iter().rev().find_map(|entry| entry.merge.as_ref()).unwrap_or(head).clone())
    }

    pub(super) fn should_replay(&self) -> bool {
        let Some(board) = &self.board else { return false };
        let situation = self.situation();
        let has_base_moved = board.base_commit.as_ref() != Some(&situation.tip);
        // A judge that is to exit does not chase an owner who keeps committing.
        let lets_base_go = board.is_exiting && self.was_just_replayed && board.approved_offer.is_none();
        let is_red = self.is_base_red();
        let is_needed = is_red || board.needs_replay || (has_base_moved && !lets_base_go);

        let Some(last_try) = self.failed_replay.as_ref().filter(|last_try| last_try.situation == situation) else {
            return is_needed;
        };
        let waited = self.now - last_try.tried_at;
        match last_try.reason {
            FailureReason::Errors => is_needed && waited > REPLAY_RETRY_INTERVAL,
            FailureReason::Held { was_triage_in_review, was_red } => {
                let may_pass_now = self.is_triage_in_review() && !was_triage_in_review;
                let is_triage_over = was_red && !is_red;
                is_needed && (may_pass_now || is_triage_over || waited > RECHECK_INTERVAL)
            }
        }
    }

    fn start(&mut self, source: Source, base: Commit) {
        self.last_id += 1;
        let id = CandidateId(self.last_id);
        let submission = match &source {
            Source::Submission(submission) => Some(submission.clone()),
            Source::Replay { .. } => None,
        };

        let submissions_ahead = self.candidates.iter().filter_map(|entry| entry.submission.as_ref());
        let tasks_ahead = submissions_ahead.map(|submission| submission.task.clone()).collect();
        self.actions.push(Action::Start { id, source, base, tasks_ahead });
        let is_front = self.candidates.is_empty();
        if is_front {
            self.actions.push(Action::MoveToFront(id));
        }

        self.candidates.push_back(Entry {
            id,
            submission,
            situation: self.situation(),
            merge: None,
            knows_it_is_front: is_front,
            must_run_alone: false,
            result: None,
        });
    }

    fn situation(&self) -> Situation {
        let branch = self.branch.as_ref().expect("the branch is read with each board");
        let board = self.board.as_ref().expect("nothing starts without a board");
        Situation { tip: branch.tip.clone(), revision: board.revision, approved_offer: board.approved_offer }
    }
}
