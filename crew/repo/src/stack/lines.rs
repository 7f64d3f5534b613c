//! Compares changes by the lines that they add and remove, wherever in a file those are.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_protocol::{fingerprint, limits::MIB, task::Commit};

use crate::git::Git;

/// A larger patch is not compared.
const MAX_PATCH_BYTES: usize = 16 * MIB;

/// What a change does to some files, without the positions.
#[derive(PartialEq)]
pub(super) struct LineChanges {
    /// By a fingerprint of the file and the line: how many times it is added, less how many times it is removed.
    lines: BTreeMap<u64, i64>,
    /// Fingerprints of all else that the patch says, such as that a file is new or has another mode.
    other: BTreeSet<u64>,
    has_binary_file: bool,
}

impl LineChanges {
    /// Returns `None` if the patch is too large to read.
    pub async fn between(git: &Git, from: &str, to: &Commit, paths: &[&str]) -> Result<Option<Self>> {
        let pathspecs: Vec<String> = paths.iter().map(|path| format!(":(top,literal){path}")).collect();
        let mut args = vec!["-r", "--unified=0", "--no-renames", from, to.as_str(), "--"];
        args.extend(pathspecs.iter().map(String::as_str));
        let patch = git.read_patch("diff-tree", &args, MAX_PATCH_BYTES).await?;
        Ok((!patch.is_cut).then(|| Self::parse(&patch.text)))
    }

    fn parse(patch: &str) -> Self {
        let mut changes = Self { lines: BTreeMap::new(), other: BTreeSet::new(), has_binary_file: false };
        let mut file_header = "";
        let mut is_in_hunk = false;
        for line in patch.lines() {
            let key = |text: &str| fingerprint(format!("{file_header}\n{text}"));
            if line.starts_with("diff --git ") {
                file_header = line;
                is_in_hunk = false;
            } else if line.starts_with("@@") {
                is_in_hunk = true;
            } else if let Some(text) = line.strip_prefix(['+', '-']).filter(|_| is_in_hunk) {
                *changes.lines.entry(key(text)).or_default() += if line.starts_with('+') { 1 } else { -1 };
            } else if !line.starts_with("index ") {
                changes.has_binary_file |= line.starts_with("Binary files ");
                changes.other.insert(key(line));
            }
        }
        changes
    }

    /// Whether `other` adds and removes every line that this does, and perhaps more.
    ///
    /// A change that only removes or moves lines is part of no other, since any edit of those lines would look like it.
    pub fn is_part_of(&self, other: &Self) -> bool {
        let is_covered = |(key, count): (&u64, &i64)| {
            let others_count = other.lines.get(key).copied().unwrap_or(0);
            *count != 0 && others_count.signum() == count.signum() && others_count.abs() >= count.abs()
        };
        !self.has_binary_file
            && self.lines.values().any(|count| *count > 0)
            && self.lines.iter().all(is_covered)
            && self.other.is_subset(&other.other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(lines: &str) -> LineChanges {
        LineChanges::parse(&format!("diff --git a/log b/log\n--- a/log\n+++ b/log\n@@ -1 +1 @@\n{lines}"))
    }

    #[test]
    fn a_change_is_part_of_another_only_if_that_has_all_its_lines() {
        for (part, whole, expected) in [
            ("+a", "+b\n+a", true),
            ("-x\n+a", "-x\n+a\n+b", true),
            ("+a\n+a", "+a", false),
            ("-x\n+a", "+a", false),
            ("-x", "-x\n+y", false),
            ("-x\n+x\n+a", "+a", false),
        ] {
            assert_eq!(changes(part).is_part_of(&changes(whole)), expected, "{part:?} in {whole:?}");
        }
    }
}
