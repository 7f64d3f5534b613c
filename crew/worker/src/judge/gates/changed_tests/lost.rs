//! Finds the base's tests that no longer run with a submission.
//!
//! The tests' source shows most of them. Code can switch tests off too, and only a run of the base shows that. Such a
//! run costs as much as the check, so it is made only when something points that way.

use anyhow::Result;
use crewbus_repo::check_scripts::CheckScripts;
use crewbus_suite::{LostTests, Outcome, TestChange, TestResults};

use crate::judge::{
    gates::{Checked, PassedCheck, Submitted},
    jobs::{Job, JobOutcome},
};

/// Patterns for lines of code that may skip tests, and for lines that may leave Rust's tests out of the build.
const SKIPPING_CODE: &str = "[sS]kip|xfail";
const EXCLUDING_CODE: &str = r"not\(test\)|#!\[cfg";

/// `old_run` is the run of the base's tests on the submission's code, if there was one.
pub async fn find(submitted: &Submitted<'_>, checked: &Checked<'_>, old_run: Option<&JobOutcome>) -> Result<LostTests> {
    let change = &checked.tests.change;
    let unknown = TestResults::default();
    let Some(check) = &checked.check else { return Ok(LostTests::find(change, &unknown, &unknown)) };
    let new_results = &check.run.tests;

    let compare = |on_base: &TestResults| match old_run {
        None => LostTests::find(change, on_base, new_results),
        Some(old_run) if old_run.has_passed => {
            let mut lost = LostTests::find(change, &old_run.tests, new_results);
            lost.extend(LostTests::find(&TestChange::default(), on_base, &old_run.tests));
            lost
        }
        // A run that fails may have stopped early.
        Some(_) => LostTests::find(change, &unknown, new_results),
    };
    let lost = compare(&unknown);
    if !lost.is_empty() || old_run.is_some_and(|run| !run.has_passed) {
        return Ok(lost);
    }

    // A remembered run only raises a suspicion, since what is skipped may depend on the hour or the network.
    let checker = checked.checker;
    let is_suspicious = match submitted.context.history.passed_run(checker.base(), check.command) {
        Some(remembered) => !compare(&remembered).is_empty(),
        None => may_switch_tests_off(submitted, checked, check).await?,
    };
    if !is_suspicious {
        return Ok(lost);
    }
    let on_base = checker.run(checker.base(), Job::Check(check.command)).await?;
    submitted.require_check_ran_on_base(&on_base)?;
    Ok(if on_base.has_passed { compare(&on_base.tests) } else { lost_from_red_base(&on_base.tests, new_results) })
}

/// A base that fails may have stopped early, or may report files that cannot be loaded as if they were tests. So only
/// what is certain counts: a test that ran there is now skipped, or the runner has fallen silent.
fn lost_from_red_base(on_base: &TestResults, new_results: &TestResults) -> LostTests {
    let mut lost = LostTests::find(&TestChange::default(), on_base, new_results);
    if new_results.ran_count() > 0 && !new_results.is_cut_short {
        lost.gone.clear();
    }
    lost
}

async fn may_switch_tests_off(
    submitted: &Submitted<'_>,
    checked: &Checked<'_>,
    check: &PassedCheck<'_>,
) -> Result<bool> {
    let results = &check.run.tests;
    if checked.tests.change.may_switch_tests_off() || results.is_cut_short {
        return Ok(true);
    }
    let git = &submitted.context.project().git;
    let base = checked.checker.base();
    if results.is_empty() && CheckScripts::find(git, base, &[check.command]).await?.runs_reporting_runner() {
        return Ok(true);
    }

    let has_skipped_tests = results.with_outcome(Outcome::Skipped).next().is_some();
    let pattern =
        if has_skipped_tests { format!("-G{SKIPPING_CODE}|{EXCLUDING_CODE}") } else { format!("-G{EXCLUDING_CODE}") };
    let paths =
        git.list(&["diff-tree", "-r", "--name-only", &pattern, base.as_str(), checked.commit.as_str()], &[]).await?;
    Ok(paths.iter().any(|path| !submitted.config.is_test_file(path)))
}
