//! What a judge remembers about earlier runs of checks. All but the flaky checks is lost when the judge exits.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
};

use crewbus_protocol::{TaskId, delegation::FlakyCheck, sha256, task::Commit};
use crewbus_repo::git::FileChange;
use crewbus_suite::TestResults;

use super::jobs::command_label;

/// Beyond these, the oldest entries are forgotten.
const MAX_PASSED_RUNS: usize = 16;
const MAX_FAILED_CHANGES: usize = 1_000;

/// All candidates run on one thread, so `RefCell` is enough.
#[derive(Default)]
pub struct CheckHistory {
    /// By the label of each check that has both failed and passed on a verified commit: the tests that failed then.
    flaky_checks: RefCell<BTreeMap<String, BTreeSet<String>>>,
    /// Check commands that belong to single tasks, each with the last task that has passed it and been merged.
    passed_checks: RefCell<BTreeMap<String, TaskId>>,
    passed_runs: RefCell<VecDeque<PassedRun>>,
    failed_changes: RefCell<VecDeque<ChangeId>>,
}

struct PassedRun {
    commit: Commit,
    check: String,
    tests: Rc<TestResults>,
}

/// Identifies a check together with the content of the files that a submission changes, whatever its base is.
#[derive(Clone, PartialEq)]
pub struct ChangeId(String);

impl ChangeId {
    pub fn new(check: &str, changes: &[FileChange]) -> Self {
        let mut text = check.to_owned();
        for change in changes {
            text += &format!("\0{}\0{}", change.path, change.new.as_ref().map_or("", |version| &version.blob));
        }
        Self(sha256(text))
    }
}

fn push_bounded<T>(list: &RefCell<VecDeque<T>>, item: T, limit: usize) {
    let mut list = list.borrow_mut();
    list.push_front(item);
    list.truncate(limit);
}

impl CheckHistory {
    /// Takes the ledger's list, in which an entry lasts for a week.
    pub fn replace_flaky_checks(&self, checks: &[FlakyCheck]) {
        self.flaky_checks.borrow_mut().clear();
        for check in checks {
            self.add_flaky_check(check);
        }
    }

    pub fn add_flaky_check(&self, flaky: &FlakyCheck) {
        self.flaky_checks.borrow_mut().entry(flaky.check.clone()).or_default().extend(flaky.tests.keys().cloned());
    }

    pub fn is_flaky(&self, check: &str) -> bool {
        self.flaky_checks.borrow().contains_key(&command_label(check))
    }

    pub fn is_flaky_test(&self, check: &str, test: &str) -> bool {
        self.flaky_checks.borrow().get(&command_label(check)).is_some_and(|tests| tests.contains(test))
    }

    pub fn add_passed_check(&self, check: &str, task: &TaskId) {
        self.passed_checks.borrow_mut().insert(check.to_owned(), task.clone());
    }

    pub fn task_that_passed(&self, check: &str) -> Option<TaskId> {
        self.passed_checks.borrow().get(check).cloned()
    }

    pub fn add_passed_run(&self, commit: &Commit, check: &str, tests: &Rc<TestResults>) {
        let run = PassedRun { commit: commit.clone(), check: check.to_owned(), tests: tests.clone() };
        push_bounded(&self.passed_runs, run, MAX_PASSED_RUNS);
    }

    /// The tests of a recent run in which `commit` has passed `check`.
    pub fn passed_run(&self, commit: &Commit, check: &str) -> Option<Rc<TestResults>> {
        let runs = self.passed_runs.borrow();
        runs.iter().find(|run| run.commit == *commit && run.check == check).map(|run| run.tests.clone())
    }

    pub fn add_failed_change(&self, change: ChangeId) {
        push_bounded(&self.failed_changes, change, MAX_FAILED_CHANGES);
    }

    pub fn has_failed(&self, change: &ChangeId) -> bool {
        self.failed_changes.borrow().contains(change)
    }
}
