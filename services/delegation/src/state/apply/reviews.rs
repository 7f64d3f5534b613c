//! Applies the events about reviews and flaky checks.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Name, Repository, TaskId, Timestamp, delegation::FlakyCheck, limits, review::Note, task::Submission,
    verification::Concern,
};
use crewbus_replica::Deadline;

use super::{Effects, MAX_HISTORY_ITEMS};
use crate::state::{Entry, Tasks, Timer, WORK_AVAILABLE, push_bounded, timers::KEEP_FOR_AUTHOR_TIMEOUT};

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

    pub(super) fn on_review_requested(
        &mut self,
        id: &TaskId,
        reason: &str,
        for_chief: bool,
        concern: Option<Concern>,
        effects: &mut Effects,
    ) {
        self.edit(id, effects, |entry| {
            let submission = submission_of(entry);
            submission.needs_review = Some(reason.to_owned());
            submission.held_for.extend(concern);
            if for_chief {
                submission.for_chief = true;
                submission.approved_by = None;
            }
        });
    }

    pub(super) fn on_files_released(&mut self, id: &TaskId, effects: &mut Effects) {
        self.edit(id, effects, |entry| submission_of(entry).files_released = true);
        effects.wake_waiters(WORK_AVAILABLE);
    }

    pub(super) fn on_approved(&mut self, id: &TaskId, by: &Name, effects: &mut Effects) {
        self.edit(id, effects, |entry| {
            let submission = submission_of(entry);
            submission.approved_by = Some(by.clone());
            submission.needs_review = None;
        });
    }

    pub(super) fn on_noted(&mut self, id: &TaskId, note: &Note, effects: &mut Effects) {
        self.edit(id, effects, |entry| push_bounded(&mut entry.task.notes, note.clone(), MAX_HISTORY_ITEMS));
    }

    pub(super) fn on_kept_for_author(&mut self, id: &TaskId, author: Option<&Name>, effects: &mut Effects) {
        self.edit(id, effects, |entry| entry.kept_for = author.cloned());
        if author.is_some() {
            effects.start_timer(Timer::KeptForAuthor(id.clone()), Deadline::After(KEEP_FOR_AUTHOR_TIMEOUT));
        }
    }

    pub(super) fn on_check_flaked(&mut self, repository: &Repository, check: &str, tests: &[String], at: Timestamp) {
        let is_same_check = |flaky: &FlakyCheck| flaky.repository == *repository && flaky.check == check;
        let mut flaky = match self.flaky_checks.iter().position(is_same_check) {
            Some(position) => self.flaky_checks.remove(position),
            None => FlakyCheck {
                repository: repository.clone(),
                check: check.to_owned(),
                count: 0,
                last_at: at,
                tests: BTreeMap::new(),
            },
        };
        flaky.count += 1;
        flaky.last_at = at;
        flaky.tests.extend(tests.iter().map(|test| (test.clone(), at)));
        while flaky.tests.len() > limits::MAX_LISTED_TESTS
            && let Some((oldest, _)) = flaky.tests.iter().min_by_key(|(_, failed_at)| **failed_at)
        {
            flaky.tests.remove(&oldest.clone());
        }
        push_bounded(&mut self.flaky_checks, flaky, MAX_FLAKY_CHECKS);
    }
}

fn submission_of(entry: &mut Entry) -> &mut Submission {
    entry.task.submission.as_mut().expect("only a submission is judged")
}
