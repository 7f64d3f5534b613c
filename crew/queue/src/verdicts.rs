//! Takes the front candidate off the queue, after its finding has been reported or after an error.

use std::time::Duration;

use super::{Action, Entry, FailedReplay, FailureReason, MergeQueue, ReportOutcome};

/// After this many errors in a row, a candidate is set aside for a while.
const MAX_TRIES: u32 = 3;
/// The pause before the next try is this, times the number of errors so far.
const PAUSE_PER_ERROR: Duration = Duration::from_millis(250);

impl MergeQueue {
    pub(super) fn on_reported(&mut self, outcome: ReportOutcome) {
        let entry = self.candidates.pop_front().expect("only the front candidate is reported");
        self.forget_errors(&entry);

        match outcome {
            ReportOutcome::Merged(head) => {
                self.head = Some(head.clone());
                self.was_just_replayed = entry.submission.is_none();
                // A replay that has sent a task back ends on another commit than the one that others were built on.
                if entry.merge.as_ref() != Some(&head) {
                    self.discard_from(0);
                }
                self.actions.push(Action::MirrorHead(head));
                if entry.submission.is_some() {
                    self.actions.push(Action::DeleteRefs(entry.id));
                }
                // The board no longer says where the stack is, or whether its base is red.
                if entry.submission.is_none() || self.is_base_red() {
                    self.wait_for_new_board();
                }
            }
            ReportOutcome::NotMerged => {
                // If it had no merge, nothing was stacked on it.
                if entry.merge.is_some() {
                    self.discard_from(0);
                }
            }
            ReportOutcome::Held { is_red } => {
                let was_triage_in_review = self.is_triage_in_review();
                self.set_replay_aside(&entry, FailureReason::Held { was_red: is_red, was_triage_in_review });
                self.allow_recheck(&entry);
                self.start_over();
            }
            ReportOutcome::Outdated => {
                self.allow_recheck(&entry);
                self.start_over();
            }
        }
        self.actions.push(Action::Discard(entry.id));
        self.actions.push(Action::RecordProgress);
    }

    pub(super) fn on_front_errored(&mut self, cause: String) {
        let entry = self.candidates.pop_front().expect("the error is the front candidate's");
        let error_count = self.count_error(&entry);
        self.actions.push(Action::ShowError { id: entry.id, cause: cause.clone() });
        self.start_over();

        if error_count < MAX_TRIES {
            self.allow_recheck(&entry);
            self.actions.push(Action::Pause(PAUSE_PER_ERROR * error_count));
        } else if let Some(submission) = &entry.submission {
            // It is tried again when its errors are forgotten, or when the owner commits.
            self.rechecked.insert(submission.fence);
            let reason = format!("the judge could not check it, and will try again: {cause}");
            self.actions.push(Action::Refer { id: entry.id, reason });
        } else {
            self.set_replay_aside(&entry, FailureReason::Errors);
            self.actions.push(Action::ReportReplayError(cause));
        }
        self.actions.push(Action::Discard(entry.id));
    }

    /// Returns how many errors in a row the candidate's source has now met.
    fn count_error(&mut self, entry: &Entry) -> u32 {
        let Some(submission) = &entry.submission else {
            self.replay_errors += 1;
            return self.replay_errors;
        };
        let errors = self.submission_errors.entry(submission.fence).or_default();
        errors.count += 1;
        errors.last_at = self.now;
        errors.count
    }

    fn forget_errors(&mut self, entry: &Entry) {
        if let Some(submission) = &entry.submission {
            self.submission_errors.remove(&submission.fence);
        } else {
            self.replay_errors = 0;
        }
    }

    fn set_replay_aside(&mut self, entry: &Entry, reason: FailureReason) {
        self.failed_replay = Some(FailedReplay { situation: entry.situation.clone(), tried_at: self.now, reason });
    }
}
