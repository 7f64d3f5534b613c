//! What a judge records about a submission, beyond its verdict.

use crate::limits;

string_enum! {
    /// Something that keeps a judge from passing a submission, other than a check that simply fails.
    Concern {
        // Existing tests are changed so that they accept more, or no longer run.
        ChangedTests = "changed_tests",
        // The check has both failed and passed on it, and the base does not do that.
        IntermittentFailure = "intermittent_failure",
        // It has no check of its own, and fails one that other work has passed.
        FailsOtherCheck = "fails_other_check",
        // Its author's last words say that it is not finished, or ask a question.
        Unfinished = "unfinished",
    }
}

data! {
    /// What a judge has found out about the tests of a submission that passed. Each list has only its first 50 entries.
    #[derive(Default)]
    pub struct TestEvidence {
        /// How many tests ran, if the runner said.
        pub ran: Option<usize>,
        /// How many tests the submission adds.
        pub new_count: usize,
        #[schemars(length(max = limits::MAX_LISTED_TESTS))]
        pub new: Vec<NewTest>,
        /// The files in which it changes or removes existing tests, their data or the runner's settings.
        #[schemars(length(max = limits::MAX_LISTED_TESTS))]
        pub changed_files: Vec<String>,
        /// The existing tests that have fewer assertions than before.
        #[schemars(length(max = limits::MAX_LISTED_TESTS))]
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub weakened: Vec<String>,
        /// Whether the base's version of those files passes on its code. It is absent if they were not run, because
        /// none is changed or because the Chief has allowed the change.
        pub old_tests_pass: Option<bool>,
    }

    /// A test that a submission adds.
    pub struct NewTest {
        #[schemars(length(max = limits::MAX_TEST_NAME_CHARS))]
        pub name: String,
        /// How it does on the code as it was before. A judge finds that out after its verdict, when it has time.
        pub without_change: Option<ResultWithoutChange>,
    }
}

string_enum! {
    /// How a new test does without the rest of its task's change.
    ResultWithoutChange {
        // It fails, or cannot be built or loaded. So it shows that the change does something.
        Fails = "fails",
        Passes = "passes",
        // The check does not run it, or could not be run.
        Unknown = "unknown",
    }
}

impl TestEvidence {
    /// Whether a judge still has to run the new tests without the change.
    pub fn has_untried_tests(&self) -> bool {
        self.new.iter().any(|test| test.without_change.is_none())
    }

    /// Whether existing tests are changed so that they may accept what they did not before.
    pub fn changes_expectations(&self) -> bool {
        !self.weakened.is_empty() || (!self.changed_files.is_empty() && self.old_tests_pass != Some(true))
    }
}
