//! Finds out whether a task's new tests fail without its change. A test that passes either way shows nothing about it.
//!
//! That takes another run of the check. So it is done after the verdict, and only while the merge queue is empty.

use std::collections::HashMap;

use anyhow::{Context, Result};
use crewbus_exec::Secrets;
use crewbus_protocol::{
    TaskId,
    delegation::{ReportNewTests, Show},
    limits, shorten,
    task::Task,
    verification::{NewTest, ResultWithoutChange},
};
use crewbus_repo::test_files::TestDiff;
use crewbus_suite::{Definition, Outcome, Restoration, TestChange, TestResults};

use super::{
    context::{JudgeContext, OwnersBranch},
    jobs::{Job, JobOutcome},
};
use crate::stack::Stack;

pub fn listed_name(test: &Definition, secrets: &Secrets) -> String {
    shorten(&secrets.redact(&test.label()), limits::MAX_TEST_NAME_CHARS)
}

/// Lists the tests that a change adds. `results` are those of its check, if it has one.
pub fn list(change: &TestChange, results: Option<&TestResults>, secrets: &Secrets) -> Vec<NewTest> {
    let may_have_run = |test: &Definition| {
        let is_reported = |results: &TestResults| results.ran().any(|id| id.short_name() == test.name);
        results.is_some_and(|results| results.ran().next().is_none() || is_reported(results))
    };
    let describe = |test: &Definition| NewTest {
        name: listed_name(test, secrets),
        without_change: (!may_have_run(test)).then_some(ResultWithoutChange::Unknown),
    };
    change.added.iter().take(limits::MAX_LISTED_TESTS).map(describe).collect()
}

/// Runs the new tests of a task in the stack on the code from before it, and records how each does.
pub async fn try_without_change(context: &JudgeContext, branch: OwnersBranch, id: TaskId) -> Result<()> {
    let task = context.call(&Show { id: id.clone() }).await?.task;
    let results = run_without_change(context, &branch, &task).await.unwrap_or_else(|error| {
        context.log(context.secrets.redact(&format!("{id}: its new tests could not be run without it: {error:#}")));
        HashMap::new()
    });

    let mut tests = task.tests.unwrap_or_default().new;
    for test in &mut tests {
        test.without_change.get_or_insert(results.get(&test.name).copied().unwrap_or(ResultWithoutChange::Unknown));
    }
    context.call(&ReportNewTests { id, tests }).await?;
    Ok(())
}

/// Returns the result of each new test, by its listed name.
async fn run_without_change(
    context: &JudgeContext,
    branch: &OwnersBranch,
    task: &Task,
) -> Result<HashMap<String, ResultWithoutChange>> {
    let config = &branch.config;
    let check = config.check_for_task(task).map_err(anyhow::Error::msg)?;
    let entries = Stack::read(&context.client, &branch.stack).await?.tasks;
    let commit = &entries.iter().find(|entry| entry.id == task.id).context("it has left its stack")?.commit;
    let stored = context.project().git.read_commit(commit).await?;
    let parent = stored.parents.first().context("its commit has no parent")?;

    let runner = context.job_runner(branch, parent, Some(task), None).await?;
    runner.slot.reset(parent, config).await?;
    let git = runner.slot.git();
    let added = TestDiff::read(git, config, parent, commit).await?.change.added;
    // Going backwards, the task's tests are the old ones, and the code from before it is the new code.
    let backwards = TestDiff::read(git, config, commit, parent).await?;
    let without_change = backwards.commit_with_old_tests(git, Restoration::OldTestsOnly).await?;
    runner.slot.pin(&without_change).await?;
    let missing = TestDiff::read(git, config, &without_change, commit).await?.change.added;

    let run = runner.run(&without_change, Job::Check(check)).await?;
    let result_of = |test: &Definition| {
        // A test inside a new source file does not exist without the change.
        let is_missing = missing.iter().any(|other| other.label() == test.label());
        if is_missing { ResultWithoutChange::Fails } else { result_in(&run, test) }
    };
    Ok(added.iter().map(|test| (listed_name(test, &runner.settings.sink.secrets), result_of(test))).collect())
}

fn result_in(run: &JobOutcome, test: &Definition) -> ResultWithoutChange {
    let has_outcome = |outcome| run.tests.with_outcome(outcome).any(|id| id.short_name() == test.name);
    // A file that cannot be loaded is reported as one failure, under its path or its module's name.
    let file_stem = test.path.rsplit_once('.').map_or(test.path.as_str(), |(stem, _)| stem).rsplit('/').next();
    let is_file_broken = run.tests.failed().iter().any(|name| file_stem.is_some_and(|stem| name.contains(stem)));
    let has_run_nothing = run.tests.with_outcome(Outcome::Passed).next().is_none();

    if run.check_label.is_none() || has_outcome(Outcome::Skipped) {
        ResultWithoutChange::Unknown
    } else if has_outcome(Outcome::Failed) {
        ResultWithoutChange::Fails
    } else if has_outcome(Outcome::Passed) || run.has_passed {
        ResultWithoutChange::Passes
    } else if is_file_broken || has_run_nothing {
        ResultWithoutChange::Fails
    } else {
        ResultWithoutChange::Unknown
    }
}
