//! Describes a change to a file, for the user who is asked to confirm it.

use crewbus_local::input::decode;
use similar::{ChangeTag, TextDiff};

use crate::file_change::{ChangeKind, FileChange};

pub struct ChangePreview {
    /// The file's path, from the top of the worktree if it is in there.
    pub name: String,
    /// What happens to the file, such as "new" or "changed".
    pub summary: &'static str,
    /// Only the lines that change, since the others may hold the user's secrets. A file that is removed has none.
    pub lines: Vec<ChangedLine>,
}

pub enum ChangedLine {
    Added(String),
    Removed(String),
}

impl ChangePreview {
    pub(super) fn of(change: &FileChange, name: String) -> Self {
        let summary = match (&change.before, &change.after) {
            _ if change.kind == ChangeKind::HookAfterRename => "new; your own hook is renamed, and runs after it",
            (None, _) => "new",
            (_, None) => "removed",
            _ => "changed",
        };
        let lines = match &change.after {
            Some(after) => {
                let before = decode(change.before.as_deref().unwrap_or_default(), &name).unwrap_or_default();
                let after = decode(after, &name).unwrap_or_default();
                changed_lines(&before, &after)
            }
            None => Vec::new(),
        };
        Self { name, summary, lines }
    }
}

fn changed_lines(before: &str, after: &str) -> Vec<ChangedLine> {
    let before = lines_without_commas(before);
    let after = lines_without_commas(after);

    let mut lines = Vec::new();
    for change in TextDiff::from_slices(&before, &after).iter_all_changes() {
        match change.tag() {
            ChangeTag::Insert => lines.push(ChangedLine::Added(change.value().to_owned())),
            ChangeTag::Delete => lines.push(ChangedLine::Removed(change.value().to_owned())),
            ChangeTag::Equal => {}
        }
    }
    lines
}

/// The commas at the ends of lines are left out, so that a JSON entry which only gains one does not count as changed.
fn lines_without_commas(text: &str) -> Vec<&str> {
    text.lines().map(|line| line.trim_end_matches(',')).collect()
}
