//! Sums up a change for its reviewer: its size, the kinds of its files, and the dependencies that it adds.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_protocol::{
    artifacts::{DiffFile, DiffSummary, FileKind},
    limits, truncate_to_json_bytes,
};

use crate::{
    config::Config,
    dependencies::Manifest,
    git::{CappedText, FileChange, FileVersion, Git},
    test_files::read_texts,
};

/// A longer path or name is shortened, so that the summary fits in one request.
pub const MAX_NAME_BYTES: usize = 400;
const LOCK_FILE_ENDINGS: [&str; 6] = [".lock", ".lockb", "-lock.json", "-lock.yaml", "go.sum", "npm-shrinkwrap.json"];
const DOCUMENTATION_ENDINGS: [&str; 9] = [".md", ".mdx", ".rst", ".adoc", "license", ".png", ".jpg", ".jpeg", ".gif"];

/// What the text of a diff shows by itself.
pub fn count_lines(diff: &CappedText) -> DiffSummary {
    let mut summary = DiffSummary { is_cut: diff.is_cut, ..DiffSummary::default() };
    let mut is_in_hunk = false;
    for line in diff.text.split('\n') {
        if line.starts_with("diff --git ") {
            summary.file_count += 1;
            is_in_hunk = false;
        } else if line.starts_with("@@ ") {
            is_in_hunk = true;
        } else if is_in_hunk {
            summary.added_lines += usize::from(line.starts_with('+'));
            summary.removed_lines += usize::from(line.starts_with('-'));
        } else {
            summary.binary_count += usize::from(line.starts_with("Binary files "));
        }
    }
    summary
}

/// The whole summary, apart from the protected paths. `changes` are the files of `diff`.
pub async fn summarize(git: &Git, config: &Config, changes: &[FileChange], diff: &CappedText) -> Result<DiffSummary> {
    let describe = |change: &FileChange| DiffFile {
        path: truncate_to_json_bytes(&change.path, MAX_NAME_BYTES),
        kind: kind_of(&change.path, config),
    };
    let new_dependencies = new_dependencies(git, changes).await?.into_iter().take(limits::MAX_SUMMARY_NAMES);
    let counts = count_lines(diff);
    Ok(DiffSummary {
        file_count: if diff.is_cut { changes.len() } else { counts.file_count },
        files: changes.iter().take(limits::MAX_SUMMARY_FILES).map(describe).collect(),
        new_dependencies: new_dependencies.map(|name| truncate_to_json_bytes(&name, MAX_NAME_BYTES)).collect(),
        ..counts
    })
}

fn kind_of(path: &str, config: &Config) -> FileKind {
    let lower_case = path.to_lowercase();
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| lower_case.ends_with(ending));
    if config.is_generated(path) || ends_with_any(&LOCK_FILE_ENDINGS) {
        FileKind::Generated
    } else if config.is_test_file(path) {
        FileKind::Test
    } else if ends_with_any(&DOCUMENTATION_ENDINGS) || (lower_case.starts_with("docs/") && lower_case.ends_with(".txt"))
    {
        FileKind::Documentation
    } else {
        FileKind::Code
    }
}

/// A package that only moves from one of the changed manifests to another is not new.
async fn new_dependencies(git: &Git, changes: &[FileChange]) -> Result<BTreeSet<String>> {
    let manifests: Vec<&FileChange> = changes.iter().filter(|change| Manifest::at(&change.path).is_some()).collect();
    let texts = read_texts(git, &manifests).await?;
    let packages = |path: &str, version: &Option<FileVersion>| {
        let text = texts.get(&version.as_ref()?.blob)?;
        Manifest::at(path)?.packages(text)
    };

    let mut old = BTreeSet::new();
    let mut new = BTreeSet::new();
    for change in manifests {
        old.extend(packages(&change.path, &change.old).unwrap_or_default());
        if let Some(names) = packages(&change.path, &change.new) {
            new.extend(names);
        } else if change.new.is_some() {
            new.insert(format!("whatever the unreadable {} names", change.path));
        }
    }
    Ok(&new - &old)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_line_that_looks_like_a_header_is_counted_as_a_line() {
        let text = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1,2 @@\n--- old\n+++ new\n+Binary files differ\n\
                    diff --git a/b b/b\nBinary files a/b and b/b differ";
        let summary = count_lines(&CappedText { text: text.to_owned(), is_cut: false });
        assert_eq!(
            [summary.file_count, summary.added_lines, summary.removed_lines, summary.binary_count],
            [2, 2, 1, 1]
        );
    }
}
