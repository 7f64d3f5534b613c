//! What a test runner has reported about each test of one run.

use std::{collections::BTreeSet, fmt};

use anyhow::{Result, ensure};
use junit_parser::{TestStatus, TestSuite};

/// The parser takes a level of the stack for each suite that is inside another.
const MAX_SUITE_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Passed,
    Failed,
    /// This includes a test that is expected to fail.
    Skipped,
}

/// A test, as its runner names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TestId {
    /// Its class, module, package or file. It may be empty.
    pub group: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TestResults {
    /// An id may come more than once.
    tests: Vec<(TestId, Outcome)>,
    /// How many tests ran according to `cargo test`, which names none with `--quiet`.
    counted_by_cargo: usize,
    /// Whether a runner has stopped in the middle, without its summary.
    pub is_cut_short: bool,
}

impl fmt::Display for TestId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.group.as_str() {
            "" => write!(formatter, "{}", self.name),
            group => write!(formatter, "{group}::{}", self.name),
        }
    }
}

impl TestId {
    /// The name that the test has in its source: without the groups around it, and without its parameters.
    pub fn short_name(&self) -> &str {
        if let Some((_, title)) = self.name.rsplit_once(" > ") {
            return title;
        }
        let function = self.name.split(['[', '/']).next().unwrap_or_default();
        if function.is_empty() || function.contains(' ') {
            return &self.name;
        }
        function.rsplit("::").next().unwrap_or(function)
    }

    /// Whether it is an example in Rust's documentation.
    pub(crate) fn is_doc_example(&self) -> bool {
        self.group.is_empty() && self.name.contains(" -")
    }
}

impl TestResults {
    /// Adds the tests of a JUnit XML report. If that cannot be read, it adds none.
    pub fn add_junit(&mut self, xml: &str) -> Result<()> {
        ensure!(suite_depth(xml) <= MAX_SUITE_DEPTH, "its suites are nested over {MAX_SUITE_DEPTH} deep");
        for suite in junit_parser::from_reader(xml.as_bytes())?.suites {
            self.add_suite(suite);
        }
        Ok(())
    }

    fn add_suite(&mut self, suite: TestSuite) {
        for case in suite.cases {
            let outcome = match case.status {
                TestStatus::Success => Outcome::Passed,
                TestStatus::Error(_) | TestStatus::Failure(_) => Outcome::Failed,
                TestStatus::Skipped(_) => Outcome::Skipped,
            };
            let group = case.classname.filter(|name| !name.is_empty()).unwrap_or_else(|| suite.name.clone());
            self.tests.push((TestId { group, name: case.original_name }, outcome));
        }
        for inner in suite.suites {
            self.add_suite(inner);
        }
    }

    /// Whether [`Self::add_cargo_output`] has any use for this line.
    pub fn is_cargo_line(line: &str) -> bool {
        line.starts_with("test ") || line.starts_with("running ")
    }

    /// Adds the tests that `cargo test` has printed. It cannot write JUnit XML.
    pub fn add_cargo_output(&mut self, lines: &[String]) {
        let mut is_running = false;
        for line in lines {
            let words: Vec<_> = line.split([' ', ';']).filter(|word| !word.is_empty()).collect();
            match words[..] {
                ["running", count, "test" | "tests"] if count.parse::<usize>().is_ok() => {
                    self.is_cut_short |= is_running;
                    is_running = true;
                }
                ["test", "result:", _, passed, "passed", failed, "failed", ..] => {
                    self.counted_by_cargo += passed.parse().unwrap_or(0) + failed.parse().unwrap_or(0);
                    is_running = false;
                }
                _ if is_running => self.tests.extend(parse_cargo_test(line)),
                _ => {}
            }
        }
        self.is_cut_short |= is_running;
    }

    /// Whether the runner has said nothing, so that only its exit code is known.
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.counted_by_cargo == 0
    }

    /// Whether every test that ran is known by name. A test's own output can garble the line that `cargo test` prints.
    pub(crate) fn names_all_tests(&self) -> bool {
        self.ran().count() >= self.counted_by_cargo
    }

    pub fn with_outcome(&self, outcome: Outcome) -> impl Iterator<Item = &TestId> {
        self.tests.iter().filter(move |(_, own)| *own == outcome).map(|(id, _)| id)
    }

    /// The tests that have passed or failed.
    pub fn ran(&self) -> impl Iterator<Item = &TestId> {
        self.tests.iter().filter(|(_, outcome)| *outcome != Outcome::Skipped).map(|(id, _)| id)
    }

    pub fn ran_count(&self) -> usize {
        self.ran().count().max(self.counted_by_cargo)
    }

    /// The full names of the tests that have failed.
    pub fn failed(&self) -> BTreeSet<String> {
        self.with_outcome(Outcome::Failed).map(TestId::to_string).collect()
    }

    /// The short names of the tests that have passed, without any under which a test has also failed.
    pub fn passed_short_names(&self) -> BTreeSet<&str> {
        let failed: BTreeSet<_> = self.with_outcome(Outcome::Failed).map(TestId::short_name).collect();
        self.with_outcome(Outcome::Passed).map(TestId::short_name).filter(|name| !failed.contains(name)).collect()
    }
}

/// Reads a line such as `test calc::adds ... ok`.
fn parse_cargo_test(line: &str) -> Option<(TestId, Outcome)> {
    let (name, verdict) = line.strip_prefix("test ")?.split_once(" ... ")?;
    let outcome = match verdict.split([',', ' ']).next()? {
        "ok" => Outcome::Passed,
        "FAILED" => Outcome::Failed,
        "ignored" => Outcome::Skipped,
        _ => return None,
    };
    // An example's line number changes with every edit above it.
    let name = name.split(" (line ").next()?.trim_end_matches(" - should panic");
    Some((TestId { group: String::new(), name: name.to_owned() }, outcome))
}

fn suite_depth(xml: &str) -> usize {
    let mut depth = 0usize;
    let mut deepest = 0;
    for tag in xml.split('<').filter_map(|text| text.split('>').next()) {
        if tag.starts_with("testsuite") && !tag.ends_with('/') {
            depth += 1;
            deepest = deepest.max(depth);
        } else if tag.starts_with("/testsuite") {
            depth = depth.saturating_sub(1);
        }
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(results: &TestResults, outcome: Outcome) -> Vec<String> {
        results.with_outcome(outcome).map(TestId::to_string).collect()
    }

    #[test]
    fn a_report_gives_each_test_however_it_was_saved() {
        let xml = r#"<?xml version="1.0"?>
            <testsuite name="calc">
              <testcase classname="a" name="adds &amp; carries"/>
              <testsuite name="inner"><testcase name="divides"><error message="no"/></testcase></testsuite>
              <testcase classname="a" name="slow"><skipped/></testcase>
            </testsuite>"#;
        for text in [xml.to_owned(), format!("\u{feff}{}", xml.replace('\n', "\r\n"))] {
            let mut results = TestResults::default();
            results.add_junit(&text).unwrap();
            assert_eq!(names(&results, Outcome::Passed), ["a::adds & carries"]);
            assert_eq!(names(&results, Outcome::Failed), ["inner::divides"]);
            assert_eq!(names(&results, Outcome::Skipped), ["a::slow"]);
        }
    }

    #[test]
    fn a_report_that_is_cut_off_or_nested_too_deep_adds_nothing() {
        for xml in ["<testsuite><testcase name='a'/>".to_owned(), "<testsuite>".repeat(100_000), "<pom/>".to_owned()] {
            let mut results = TestResults::default();
            assert!(results.add_junit(&xml).is_err());
            assert!(results.is_empty());
        }
    }

    #[test]
    fn the_output_of_cargo_gives_each_test_and_shows_an_early_exit() {
        let output = "running 3 tests\ntest a::slow ... ignored, later\ntest a::b - should panic ... ok\n\
                      test src/lib.rs - add (line 7) ... FAILED\ntest result: FAILED. 1 passed; 1 failed; 1 ignored";
        let lines: Vec<_> = output.lines().map(str::to_owned).collect();
        let mut results = TestResults::default();
        results.add_cargo_output(&lines);
        assert_eq!(names(&results, Outcome::Passed), ["a::b"]);
        assert_eq!(names(&results, Outcome::Failed), ["src/lib.rs - add"]);
        assert!(!results.is_cut_short);

        results.add_cargo_output(&lines[..2]);
        assert!(results.is_cut_short);
    }

    #[test]
    fn a_short_name_is_the_one_in_the_source() {
        for (name, expected) in [
            ("test_add[1-a b]", "test_add"),
            ("calc > adds [two] numbers", "adds [two] numbers"),
            ("adds a/b", "adds a/b"),
            ("tests::adds", "adds"),
            ("TestAdd/zero", "TestAdd"),
        ] {
            assert_eq!(TestId { group: "any".into(), name: name.into() }.short_name(), expected);
        }
    }
}
