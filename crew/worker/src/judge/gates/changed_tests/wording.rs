//! Says what a submission has done to the tests, for its author and for the Chief.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_protocol::{sanitize_line, shorten, text_tail};
use crewbus_suite::{LostTests, Outcome, Revision, TestChange, TestId};

use crate::judge::{gates::Checked, jobs::JobOutcome};

const MAX_NAMED_TESTS: usize = 3;
const MAX_NAME_CHARS: usize = 120;
/// This many tests are shown before and after the change.
const MAX_SHOWN_TESTS: usize = 3;
const MAX_TEST_CHARS: usize = 700;
const MAX_DIFF_BYTES: usize = 3_000;
const MAX_OUTPUT_BYTES: usize = 2_000;

const ADVICE_TO_AUTHOR: &str = "Restore those tests, and make the code pass them. If they are wrong, or the task \
    changes what they should expect, keep your change and say why in your last message. The Chief then decides.";

pub struct Objection {
    /// One line, which can follow the word "because".
    headline: String,
    details: String,
}

impl Objection {
    /// `failure` is the failed run of the base's tests on the submission's code.
    pub async fn new(checked: &Checked<'_>, failure: Option<&JobOutcome>, lost: &LostTests) -> Result<Self> {
        let change = &checked.tests.change;
        let failed = Vec::from_iter(failure.iter().flat_map(|run| run.tests.with_outcome(Outcome::Failed)));
        let failed_names: BTreeSet<_> = failed.iter().map(|test| name_in_source(test, change)).collect();
        let mut clauses = Vec::new();
        if !lost.gone.is_empty() {
            let what = if change.altered_paths.is_empty() { "keeps tests from running" } else { "removes tests" };
            clauses.push(format!("it {what} ({})", name_some(&lost.gone)));
        }
        if !lost.skipped.is_empty() {
            clauses.push(format!("it skips tests that ran before ({})", name_some(&lost.skipped)));
        }
        if failure.is_some() {
            let names = if failed.is_empty() { name_some(&change.altered_paths) } else { name_some(&failed_names) };
            clauses.push(format!("the old tests fail on its code ({names})"));
        }

        let has_failed = |revision: &Revision| failed.iter().any(|test| test.short_name() == revision.old.name);
        let is_lost = |revision: &Revision| {
            let label = revision.old.label();
            lost.gone.contains(&label) || lost.skipped.contains(&label)
        };
        let is_changed = |revision: &Revision| revision.new.as_ref().is_none_or(|new| new.text != revision.old.text);
        let is_at_issue = |revision: &&Revision| {
            let may_have_failed = has_failed(revision) || (failure.is_some() && failed.is_empty());
            !revision.old.text.is_empty() && is_changed(revision) && (is_lost(revision) || may_have_failed)
        };
        let shown = change.revisions.iter().filter(is_at_issue).take(MAX_SHOWN_TESTS);
        let mut paragraphs: Vec<String> = shown.map(before_and_after).collect();
        if paragraphs.is_empty() && !change.altered_paths.is_empty() {
            paragraphs.push(format!("The change to the tests:\n{}", indent(&diff_of_tests(checked).await?)));
        }
        if let Some(failure) = failure {
            let (how, output) = failure.evidence.split_once('\n').unwrap_or((&failure.evidence, ""));
            paragraphs.push(format!("With the old tests, {how}\n{}", indent(text_tail(output, MAX_OUTPUT_BYTES))));
        }
        Ok(Self { headline: clauses.join(", and "), details: paragraphs.join("\n") })
    }

    pub fn for_author(&self) -> String {
        format!("{}\n{ADVICE_TO_AUTHOR}\n\n{}", self.headline, self.details).trim_end().to_owned()
    }

    pub fn for_chief(&self) -> String {
        format!("{}\n{}", self.headline, self.details).trim_end().to_owned()
    }
}

/// Runners name tests in their own ways. This is the name that the rest of the message uses, where that is known.
fn name_in_source(test: &TestId, change: &TestChange) -> String {
    let namesakes = change.revisions.iter().filter(|revision| revision.old.name == test.short_name());
    match Vec::from_iter(namesakes)[..] {
        [only] => only.old.label(),
        _ => test.to_string(),
    }
}

fn name_some<T: ToString>(items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> String {
    let items = items.into_iter();
    let unnamed_count = items.len().saturating_sub(MAX_NAMED_TESTS);
    let names = items.take(MAX_NAMED_TESTS).map(|item| shorten(&sanitize_line(item.to_string()), MAX_NAME_CHARS));
    let names = names.collect::<Vec<_>>().join(", ");
    if unnamed_count == 0 { names } else { format!("{names} and {unnamed_count} more") }
}

fn before_and_after(Revision { old, new }: &Revision) -> String {
    let quote = |text: &str| indent(&shorten(text, MAX_TEST_CHARS));
    let after = new.as_ref().map_or("It is gone now.\n".to_owned(), |new| format!("It is now:\n{}", quote(&new.text)));
    format!("{} was:\n{}{after}", sanitize_line(old.label()), quote(&old.text))
}

async fn diff_of_tests(checked: &Checked<'_>) -> Result<String> {
    let paths = checked.tests.change.altered_paths.iter().take(MAX_SHOWN_TESTS);
    let git = checked.checker.runner.slot.git();
    let diff = git
        .diff_of_paths(
            checked.checker.base().as_str(),
            checked.commit.as_str(),
            &Vec::from_iter(paths.cloned()),
            MAX_DIFF_BYTES,
        )
        .await?;
    Ok(if diff.is_cut { format!("{}\n…", diff.text) } else { diff.text })
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}
