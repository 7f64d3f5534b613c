//! Says what a judge has found out about a task's tests.

use crewbus_protocol::{
    pluralize,
    verification::{ResultWithoutChange, TestEvidence},
};

use crate::text::joined;

/// One line for each fact. There are none if nothing is known.
pub fn describe(tests: &TestEvidence) -> Vec<String> {
    let mut lines = Vec::from_iter(tests.ran.map(|count| format!("{} ran.", pluralize(count, "test"))));
    for test in &tests.new {
        let result = match test.without_change {
            Some(ResultWithoutChange::Fails) => "fails without the change",
            Some(ResultWithoutChange::Passes) => "passes without the change too",
            Some(ResultWithoutChange::Unknown) => "is not known to fail without the change",
            None => "has not been run without the change",
        };
        lines.push(format!("New: {} {result}.", test.name));
    }
    if tests.new_count > tests.new.len() {
        lines.push(format!("New: {} more.", tests.new_count - tests.new.len()));
    }

    let files = joined(&tests.changed_files);
    if tests.old_tests_pass == Some(true) {
        lines.push(format!("Existing tests are edited, and their old versions pass too: {files}."));
    } else if !tests.changed_files.is_empty() {
        lines.push(format!("Existing tests are changed, as you allowed: {files}."));
    }
    lines.extend(tests.weakened.iter().map(|name| format!("Fewer assertions than before: {name}.")));
    lines
}
