//! Says why a task's change deserves a closer look than others.

use std::cmp::Reverse;

use crewbus_protocol::{
    Resource,
    artifacts::{DiffSummary, FileKind},
    pluralize,
    task::{AttemptOutcome, Task},
    verification::ResultWithoutChange,
};
use serde::Serialize;

use crate::text::joined;

const MAX_NAMES: usize = 5;
/// A change is large from this many added and removed lines on, or from this many files.
const LARGE_LINE_COUNT: usize = 400;
const LARGE_FILE_COUNT: usize = 20;
/// A task has taken many attempts if this many have failed or were rejected.
const MANY_FAILURES: usize = 2;

/// The most serious kind comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RiskKind {
    UnchangedRework,
    ChangedTests,
    Protected,
    Unchecked,
    NewDependencies,
    /// The diff does not show all of the change.
    NotShown,
    UnexpectedFiles,
    NoNewTest,
    ManyAttempts,
    Large,
}

#[derive(Serialize)]
pub struct Risk {
    pub kind: RiskKind,
    /// A few words, for a list.
    pub label: &'static str,
    /// A sentence with the details.
    pub text: String,
}

/// The risk of a task that has come back from a rework as it was. No other is more serious.
pub fn unchanged_rework() -> Risk {
    risk(
        RiskKind::UnchangedRework,
        "rework changed nothing",
        "You have sent it back, and no line has changed since.".to_owned(),
    )
}

/// The task's risks, the most serious first. `diff` is absent if none is stored.
pub fn assess(task: &Task, diff: Option<&DiffSummary>) -> Vec<Risk> {
    let mut risks = Vec::new();
    risks.extend(changed_tests(task));
    risks.extend(unchecked(task));
    risks.extend(many_attempts(task));
    if let Some(diff) = diff {
        risks.extend(protected(diff));
        risks.extend(new_dependencies(diff));
        risks.extend(not_shown(diff));
        risks.extend(unexpected_files(task, diff));
        risks.extend(no_new_test(task, diff));
        risks.extend(large(diff));
    } else {
        risks.push(risk(
            RiskKind::NotShown,
            "no diff",
            "The bus has not given its diff, so risks such as new dependencies are not known.".to_owned(),
        ));
    }
    risks.sort_by_key(|risk| risk.kind);
    risks
}

/// Sorting by this puts the task with the most serious risk first, then by the next risk, and then the largest.
pub fn sort_key(risks: &[Risk], diff: Option<&DiffSummary>) -> impl Ord + use<> {
    let kinds: Vec<_> = risks.iter().map(|risk| Reverse(risk.kind)).collect();
    Reverse((kinds, diff.map_or(0, |diff| diff.added_lines + diff.removed_lines)))
}

fn risk(kind: RiskKind, label: &'static str, text: String) -> Risk {
    Risk { kind, label, text }
}

fn first_few(names: &[impl AsRef<str>]) -> String {
    let listed = joined(names.iter().take(MAX_NAMES).map(AsRef::as_ref));
    if names.len() > MAX_NAMES { format!("{listed} and {} more", names.len() - MAX_NAMES) } else { listed }
}

fn changed_tests(task: &Task) -> Option<Risk> {
    let tests = task.tests.as_ref().filter(|tests| tests.changes_expectations())?;
    let text = if tests.weakened.is_empty() {
        format!("It changes what existing tests expect, in {}.", first_few(&tests.changed_files))
    } else {
        format!("It leaves fewer assertions in {}.", first_few(&tests.weakened))
    };
    Some(risk(RiskKind::ChangedTests, "changes tests", text))
}

/// The judge's evidence begins with how the check went.
fn unchecked(task: &Task) -> Option<Risk> {
    let passed = task.history.last().filter(|attempt| attempt.outcome == AttemptOutcome::Passed)?;
    let headline = passed.output.lines().next()?;
    if headline.starts_with("flaky: ") {
        return Some(risk(RiskKind::Unchecked, "flaky check", "Its check passed only on a retry.".to_owned()));
    }
    let has_no_check = headline.contains("it has no check, and merges cleanly");
    has_no_check.then(|| risk(RiskKind::Unchecked, "no check", "It has no check of its own.".to_owned()))
}

fn many_attempts(task: &Task) -> Option<Risk> {
    let is_failure = |outcome| matches!(outcome, AttemptOutcome::Failed | AttemptOutcome::Rejected);
    let failures = task.history.iter().filter(|attempt| is_failure(attempt.outcome)).count();
    let text = format!("{failures} earlier attempts failed or were rejected.");
    (failures >= MANY_FAILURES).then(|| risk(RiskKind::ManyAttempts, "many attempts", text))
}

fn protected(diff: &DiffSummary) -> Option<Risk> {
    let text = format!("It changes {}.", diff.protected.join("; and "));
    (!diff.protected.is_empty()).then(|| risk(RiskKind::Protected, "protected file", text))
}

fn new_dependencies(diff: &DiffSummary) -> Option<Risk> {
    let text = format!("It adds a dependency on {}.", first_few(&diff.new_dependencies));
    (!diff.new_dependencies.is_empty()).then(|| risk(RiskKind::NewDependencies, "new dependency", text))
}

fn not_shown(diff: &DiffSummary) -> Option<Risk> {
    if diff.is_cut {
        return Some(risk(RiskKind::NotShown, "not all shown", "It is too large to show whole.".to_owned()));
    }
    let text = format!("It changes {}, which a diff cannot show.", pluralize(diff.binary_count, "binary file"));
    (diff.binary_count > 0).then(|| risk(RiskKind::NotShown, "binary file", text))
}

/// A task that names no files may change any. Any task may add tests.
fn unexpected_files(task: &Task, diff: &DiffSummary) -> Option<Risk> {
    let repository = task.repository.as_ref().filter(|_| !task.given_files().is_empty())?;
    let is_given = |path: &str| {
        let file = Resource::real_file(repository, path);
        file.is_some_and(|file| task.given_files().iter().any(|given| given.covers(&file)))
    };
    let others = diff.files.iter().filter(|file| matches!(file.kind, FileKind::Code | FileKind::Documentation));
    let unexpected: Vec<&str> = others.map(|file| file.path.as_str()).filter(|path| !is_given(path)).collect();
    let text = format!("It changes {}, which the task did not name.", first_few(&unexpected));
    (!unexpected.is_empty()).then(|| risk(RiskKind::UnexpectedFiles, "unexpected file", text))
}

fn no_new_test(task: &Task, diff: &DiffSummary) -> Option<Risk> {
    let has_file_of = |kind| diff.files.iter().any(|file| file.kind == kind);
    if !has_file_of(FileKind::Code) {
        return None;
    }
    let new_tests = task.tests.as_ref().map_or(&[][..], |tests| &tests.new);
    if new_tests.is_empty() {
        // A changed test file may hold a test of a kind that the judge cannot read, or a new case of an old one.
        let text = "It changes code, and adds no test.".to_owned();
        return (!has_file_of(FileKind::Test)).then(|| risk(RiskKind::NoNewTest, "no new test", text));
    }
    let prove_nothing = new_tests.iter().all(|test| test.without_change == Some(ResultWithoutChange::Passes));
    let text = "Its new tests pass without its change too.".to_owned();
    prove_nothing.then(|| risk(RiskKind::NoNewTest, "tests prove nothing", text))
}

fn large(diff: &DiffSummary) -> Option<Risk> {
    let line_count = diff.added_lines + diff.removed_lines;
    let text = format!("It changes {} in {}.", pluralize(line_count, "line"), pluralize(diff.file_count, "file"));
    (line_count >= LARGE_LINE_COUNT || diff.file_count >= LARGE_FILE_COUNT)
        .then(|| risk(RiskKind::Large, "large", text))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The fields in which a task and its diff differ from those of a small, tested change.
    struct Case {
        task: Value,
        diff: Value,
    }

    impl Case {
        fn with_task(task: Value) -> Self {
            Self { task, diff: json!({}) }
        }

        fn with_diff(diff: Value) -> Self {
            Self { task: json!({}), diff }
        }

        fn task(&self) -> Task {
            let plain = json!({
                "id": "t-1", "title": "work", "state": "done", "attempts": 1, "chain": [], "delegator": "chief",
                "needs": [], "priority": "normal", "repository": "r", "files": ["file:r/src/**"], "after": [],
                "parents": [], "waits_for": [], "questions": [], "created_at": "2027-01-01T00:00:00Z",
                "history": [attempt("passed", "it passes")], "decisions": [], "deferred": false,
            });
            serde_json::from_value(merged(plain, &self.task)).unwrap()
        }

        fn diff(&self) -> DiffSummary {
            let plain = json!(DiffSummary { file_count: 2, added_lines: 10, ..DiffSummary::default() });
            let files = json!({ "files": [file("src/a.py", "code"), file("tests/test_a.py", "test")] });
            serde_json::from_value(merged(merged(plain, &files), &self.diff)).unwrap()
        }

        fn risks(&self) -> Vec<Risk> {
            assess(&self.task(), Some(&self.diff()))
        }

        fn labels(&self) -> String {
            joined(self.risks().iter().map(|risk| risk.label))
        }
    }

    fn merged(mut object: Value, fields: &Value) -> Value {
        object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        object
    }

    fn attempt(outcome: &str, output: &str) -> Value {
        json!({ "agent": "ana", "fence": 1, "outcome": outcome, "output": output, "ended_at": "2027-01-01T00:00:00Z" })
    }

    fn file(path: &str, kind: &str) -> Value {
        json!({ "path": path, "kind": kind })
    }

    fn tests(fields: Value) -> Value {
        json!({ "tests": merged(json!({ "new_count": 0, "new": [], "changed_files": [] }), &fields) })
    }

    #[test]
    fn tasks_come_by_their_most_serious_risk_then_by_the_next_and_then_by_size() {
        let rejected = attempt("rejected", "no");
        let useless_test = json!({ "name": "test_a", "without_change": "passes" });
        let riskiest_first = [
            ("changes tests", Case::with_task(tests(json!({ "changed_files": ["tests/test_a.py"] })))),
            ("protected file, large", Case::with_diff(json!({ "protected": ["the CI"], "added_lines": 400 }))),
            ("protected file", Case::with_diff(json!({ "protected": ["the CI"] }))),
            ("flaky check", Case::with_task(json!({ "history": [attempt("passed", "flaky: it passes")] }))),
            ("new dependency", Case::with_diff(json!({ "new_dependencies": ["left-pad"] }))),
            ("not all shown", Case::with_diff(json!({ "is_cut": true, "added_lines": 11 }))),
            ("binary file", Case::with_diff(json!({ "binary_count": 1 }))),
            ("unexpected file", Case::with_diff(json!({ "files": [file("README.md", "documentation")] }))),
            ("no new test", Case::with_diff(json!({ "files": [file("src/a.py", "code")], "added_lines": 11 }))),
            ("tests prove nothing", Case::with_task(tests(json!({ "new": [useless_test] })))),
            ("many attempts", Case::with_task(json!({ "history": [rejected, rejected, attempt("passed", "ok")] }))),
            ("large", Case::with_diff(json!({ "file_count": 20 }))),
            ("", Case::with_diff(json!({ "added_lines": 399 }))),
            ("", Case::with_task(tests(json!({ "changed_files": ["tests/test_a.py"], "old_tests_pass": true })))),
        ];

        for (labels, case) in &riskiest_first {
            assert_eq!(case.labels(), *labels);
        }
        let keys: Vec<_> = riskiest_first.iter().map(|(_, case)| sort_key(&case.risks(), Some(&case.diff()))).collect();
        assert!(keys.is_sorted_by(|earlier, later| earlier < later));
    }

    #[test]
    fn a_file_that_an_attempt_added_to_its_task_is_still_unexpected() {
        let task = json!({ "files": ["file:r/other.py", "file:r/src/a.py"], "named_files": 1 });
        assert_eq!(Case::with_task(task).risks()[0].text, "It changes src/a.py, which the task did not name.");
        assert_eq!(Case::with_task(json!({ "files": ["file:r/other.py"], "named_files": 0 })).labels(), "");
    }

    #[test]
    fn a_task_without_a_stored_diff_does_not_look_safe() {
        assert_eq!(assess(&Case::with_task(json!({})).task(), None)[0].kind, RiskKind::NotShown);
    }
}
