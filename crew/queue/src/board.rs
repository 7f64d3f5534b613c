//! Takes in a new board: discards the candidates that are out of date, and lists the submissions that are waiting.

use crewbus_protocol::{Fence, TaskId};

use super::{Action, BoardView, BranchView, Entry, MergeQueue, RECHECK_INTERVAL};

impl BoardView {
    fn has_submission(&self, fence: Fence) -> bool {
        self.to_judge.iter().chain(&self.to_review).any(|submission| submission.fence == fence)
    }
}

impl MergeQueue {
    pub(super) fn on_standby(&mut self) {
        for entry in self.candidates.drain(..) {
            self.actions.push(Action::Discard(entry.id));
        }
        self.board = None;
        self.rechecked.clear();
    }

    pub(super) fn on_board(&mut self, board: BoardView) {
        let is_withdrawn =
            |entry: &Entry| entry.submission.as_ref().is_some_and(|submission| !board.has_submission(submission.fence));
        if board.head != self.head {
            self.discard_from(0);
        } else if let Some(position) = self.candidates.iter().position(is_withdrawn) {
            self.discard_from(position);
        }
        self.head.clone_from(&board.head);

        if self.candidates.is_empty()
            && let Some(head) = &self.head
        {
            self.actions.push(Action::MirrorHead(head.clone()));
        }
        self.board = Some(board);
        self.actions.push(Action::ReadBranch);
    }

    pub(super) fn on_branch_read(&mut self, branch: BranchView) {
        if self.branch.as_ref().is_none_or(|known| known.tip != branch.tip) {
            // Referred submissions are looked at again, because the owner's new commit may have given them a check.
            self.rechecked.clear();
            self.branch = Some(branch);
        }
        self.forget_old_errors();
        self.list_pending();
    }

    /// Forgets the errors of the submissions that are gone, or that are due to be tried again.
    fn forget_old_errors(&mut self) {
        let Some(board) = &self.board else { return };
        let old_errors = self.submission_errors.extract_if(.., |fence, errors| {
            !board.has_submission(*fence) || self.now - errors.last_at > RECHECK_INTERVAL
        });
        for (fence, _) in old_errors {
            self.rechecked.remove(&fence);
        }
    }

    fn list_pending(&mut self) {
        let Some(board) = &self.board else { return };
        let mut waiting: Vec<_> = board.to_judge.iter().collect();
        if !self.is_base_red() {
            waiting.extend(board.to_review.iter().filter(|submission| !self.rechecked.contains(&submission.fence)));
        }

        self.pending.clear();
        for submission in waiting {
            if !self.is_candidate(&submission.task) {
                self.pending.push_back(submission.task.clone());
            }
        }
    }

    fn is_candidate(&self, task: &TaskId) -> bool {
        self.candidates.iter().any(|entry| entry.submission.as_ref().is_some_and(|submission| submission.task == *task))
    }
}
