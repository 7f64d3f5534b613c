//! Runs the check on a submission's code with the base's version of the tests.

use std::slice;

use anyhow::Result;
use crewbus_protocol::task::Commit;
use crewbus_suite::{Outcome, Restoration, TestChange, TestId};

use crate::judge::{
    gates::Checked,
    jobs::{Job, JobOutcome},
};

/// Returns `None` if there is no check, or if no existing test is changed.
pub async fn run(checked: &Checked<'_>) -> Result<Option<JobOutcome>> {
    let change = &checked.tests.change;
    let Some(check) = checked.check.as_ref().filter(|_| !change.altered_paths.is_empty()) else { return Ok(None) };
    let checker = checked.checker;
    let job = Job::Check(check.command);
    checker.runner.settings.sink.log_note("the next runs have the base's version of the tests");

    let commit = commit_with_old_tests(checked, Restoration::OldTestsOnly).await?;
    let first_run = judged_by_tests(checker.run(&commit, job).await?, change);
    if first_run.has_passed {
        return Ok(Some(first_run));
    }

    let has_other_restoration =
        change.edits_to_restore(Restoration::KeepingNewTests) != change.edits_to_restore(Restoration::OldTestsOnly);
    if has_other_restoration && first_run.tests.failed().is_empty() {
        let with_new_tests = commit_with_old_tests(checked, Restoration::KeepingNewTests).await?;
        let run = judged_by_tests(checker.run(&with_new_tests, job).await?, change);
        if run.has_passed {
            return Ok(Some(run));
        }
    }

    checker.position.wait_until_at_front().await;
    checker.position.run_alone().await;
    let retry = judged_by_tests(checker.run(&commit, job).await?, change);
    checker.position.run_with_others();
    let is_excused = retry.has_passed
        && (first_run.check_label.is_none()
            || checker.is_flaky_on_base(check.command, slice::from_ref(&first_run)).await?);
    Ok(Some(if is_excused { retry } else { first_run }))
}

async fn commit_with_old_tests(checked: &Checked<'_>, restoration: Restoration) -> Result<Commit> {
    let slot = &checked.checker.runner.slot;
    let commit = checked.tests.commit_with_old_tests(slot.git(), restoration).await?;
    // The submission's commit is its parent, and so stays pinned too.
    slot.pin(&commit).await?;
    Ok(commit)
}

/// A check may do more than run tests. Old test files may break a new lint rule, say, or leave new code uncovered. So
/// the run counts as passed if the runner has reported on each old test of the changed files, and none has failed.
fn judged_by_tests(mut run: JobOutcome, change: &TestChange) -> JobOutcome {
    let passed = run.tests.passed_short_names();
    let skipped: Vec<_> = run.tests.with_outcome(Outcome::Skipped).map(TestId::short_name).collect();
    let is_reported = |name: &str| passed.contains(name) || skipped.contains(&name);
    let have_tests_passed = !passed.is_empty()
        && run.tests.failed().is_empty()
        && !run.tests.is_cut_short
        && change.alters_only_known_tests()
        && change.revisions.iter().all(|revision| is_reported(&revision.old.name));
    run.has_passed |= have_tests_passed;
    run
}
