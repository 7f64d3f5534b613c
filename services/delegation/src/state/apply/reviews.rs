//! Applies the events about reviews and flaky checks.

use crewbus_protocol::{Name, Repository, TaskId, Timestamp, delegation::FlakyCheck, task::Submission};
use crewbus_replica::Deadline;

use super::Effects;
use crate::state::{Entry, Tasks, Timer, push_bounded, timers::KEEP_FOR_AUTHOR_TIMEOUT};

/// How many flaky checks are remembered. The one that was reported longest ago is dropped first.
const MAX_FLAKY_CHECKS: usize = 100;

impl Tasks {
    pub(super) fn on_review_began(&mut self, id: &TaskId, judge: &Name, at: Timestamp, effects: &mut Effects) {
        self.edit(id, effects, |entry| {
            let reviews = entry.reviews.entry(judge.clone()).or_default();
            reviews.count += 1;
            reviews.last_began_at = at;
        });
    }

    pub(super) fn on_review_requested(&mut self, id: &TaskId, reason: &str, for_chief: bool, effects: &mut Effects) {
        self.edit(id, effects, |entry| {
            let submission = submission_of(entry);
            submission.needs_review = Some(reason.to_owned());
            if for_chief {
                submission.for_chief = true;
                submission.approved_by = None;
            }
        });
    }

    pub(super) fn on_approved(&mut self, id: &TaskId, by: &Name, effects: &mut Effects) {
        self.edit(id, effects, |entry| {
            let submission = submission_of(entry);
            submission.approved_by = Some(by.clone());
            submission.needs_review = None;
        });
    }

    pub(super) fn on_kept_for_author(&mut self, id: &TaskId, author: Option<&Name>, effects: &mut Effects) {
        self.edit(id, effects, |entry| entry.kept_for = author.cloned());
        if author.is_some() {
            effects.start_timer(Timer::KeptForAuthor(id.clone()), Deadline::After(KEEP_FOR_AUTHOR_TIMEOUT));
        }
    }

    pub(super) fn on_check_flaked(&mut self, repository: &Repository, check: &str, at: Timestamp) {
        let is_same_check = |flaky: &FlakyCheck| flaky.repository == *repository && flaky.check == check;
        let mut count = 1;
        if let Some(position) = self.flaky_checks.iter().position(is_same_check) {
            let earlier = self.flaky_checks.remove(position);
            count += earlier.count;
        }

        let flaky = FlakyCheck { repository: repository.clone(), check: check.to_owned(), count, last_at: at };
        push_bounded(&mut self.flaky_checks, flaky, MAX_FLAKY_CHECKS);
    }
}

fn submission_of(entry: &mut Entry) -> &mut Submission {
    entry.task.submission.as_mut().expect("only a submission is judged")
}
