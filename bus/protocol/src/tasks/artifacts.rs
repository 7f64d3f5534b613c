//! The `artifacts` service, which keeps what is too large for the ledger: each attempt's transcript, the output of its
//! checks, and its diff.
//!
//! An artifact is text, stored in pages of whole lines. It is kept for a limited time, and is not a part of a backup.

use super::task::Commit;
use crate::{
    Fence, TaskId, limits,
    verb::{ANYONE, MEMBERS},
};

verbs! {
    service: Artifacts, schemas: "artifacts";
    "append" Append -> Stored, Immediate, MEMBERS;
    "put" Put -> Stored, Immediate, MEMBERS, max_bytes: limits::MAX_PART_BYTES;
    "read" Read -> ArtifactPage, Immediate, ANYONE;
}

requests! {
    /// Adds lines to a log. Only the attempt's holder may add to a transcript, and only a judge to the checks' output.
    pub struct Append {
        pub id: TaskId,
        pub artifact: Artifact,
        /// With `sequence`, it makes a repeat harmless. A writer picks a random name, and counts its requests from 1.
        #[schemars(length(min = 1, max = 64))]
        pub writer: String,
        pub sequence: u64,
        /// Whole lines, of at most 128 KiB as JSON.
        pub text: String,
    }

    /// Stores one page of a diff. Page 0 comes last, and makes the diff readable. The holder stores `work`, and a judge
    /// any other diff.
    pub struct Put {
        pub id: TaskId,
        pub artifact: Artifact,
        pub page: usize,
        #[schemars(range(min = 1, max = limits::MAX_ARTIFACT_PAGES))]
        pub pages: usize,
        /// Whole lines, of at most 128 KiB as JSON.
        pub text: String,
        /// It goes with page 0.
        pub summary: Option<DiffSummary>,
    }

    /// Reads one page of an artifact. It is refused with `not_found` if that was never stored, or is no longer kept.
    pub struct Read {
        pub id: TaskId,
        pub artifact: Artifact,
        /// Counted from 0.
        #[serde(default)]
        pub page: usize,
        /// Leaves out this many lines at the start of the page, which a follower has read already.
        #[serde(default)]
        pub skip_lines: usize,
        /// Leaves out all the text.
        #[serde(default)]
        pub summary_only: bool,
    }
}

data! {
    /// One of a task's artifacts.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Artifact {
        /// What an attempt's agent has said and done. Each line begins with its time.
        Transcript { fence: Fence },
        /// What the judge's commands have printed about an attempt's submission, in the same form.
        Checks { fence: Fence },
        /// An attempt's change so far, as its worker reports it.
        Work { fence: Fence },
        /// The change that a judge has checked. `commit` is the task's `patch_of`, or else its merged commit, or else
        /// its submission's.
        Diff { commit: Commit },
        /// How that change differs from the one that the Chief last sent back.
        SinceRework { commit: Commit },
    }

    /// How many pages the artifact now has.
    pub struct Stored {
        pub pages: usize,
    }

    /// One page of an artifact.
    pub struct ArtifactPage {
        pub text: String,
        pub pages: usize,
        /// Page 0 of a diff has it.
        pub summary: Option<DiffSummary>,
    }

    /// What a diff holds.
    #[derive(Default)]
    pub struct DiffSummary {
        pub file_count: usize,
        pub added_lines: usize,
        pub removed_lines: usize,
        /// How many files git takes for binary, so that the diff does not show their lines.
        pub binary_count: usize,
        /// The first files. A renamed one is listed under both its names.
        #[schemars(length(max = limits::MAX_SUMMARY_FILES))]
        pub files: Vec<DiffFile>,
        /// Whether the text leaves something out, because the diff or one of its files is too large.
        pub is_cut: bool,
        /// Describes the first changes that only the Chief may allow.
        #[schemars(length(max = limits::MAX_SUMMARY_NAMES))]
        pub protected: Vec<String>,
        /// The first packages that a manifest, such as `package.json`, names and did not name before.
        #[schemars(length(max = limits::MAX_SUMMARY_NAMES))]
        pub new_dependencies: Vec<String>,
    }

    /// One file of a diff.
    pub struct DiffFile {
        pub path: String,
        pub kind: FileKind,
    }
}

string_enum! {
    /// What a changed file is for.
    FileKind {
        Code = "code",
        Test = "test",
        Documentation = "documentation",
        // A package manager or one of the project's generators writes it.
        Generated = "generated",
    }
}

impl Artifact {
    /// Whether it grows by appending. Any other is a diff, and is stored whole.
    pub fn is_log(&self) -> bool {
        matches!(self, Self::Transcript { .. } | Self::Checks { .. })
    }
}

impl Read {
    pub fn page(id: &TaskId, artifact: &Artifact, page: usize) -> Self {
        Self { id: id.clone(), artifact: artifact.clone(), page, skip_lines: 0, summary_only: false }
    }

    pub fn summary(id: &TaskId, artifact: &Artifact) -> Self {
        Self { summary_only: true, ..Self::page(id, artifact, 0) }
    }
}

/// How many bytes of `text` fit on one page. The page ends with a whole line, unless its first line alone is too long.
pub fn page_length(text: &str) -> usize {
    let mut page_bytes = 0;
    let mut whole_lines_length = 0;
    for (offset, character) in text.char_indices() {
        page_bytes += crate::json_encoded_len(&text[offset..offset + character.len_utf8()]);
        if page_bytes > limits::MAX_ARTIFACT_PAGE_BYTES {
            return if whole_lines_length > 0 { whole_lines_length } else { offset };
        }
        if character == '\n' {
            whole_lines_length = offset + 1;
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_ends_with_a_whole_line_and_fits_in_a_message_whatever_it_holds() {
        let line = "x".repeat(1_000) + "\n";
        assert_eq!(page_length(&line.repeat(3)), 3 * line.len());
        assert_eq!(page_length(&line.repeat(500)) % line.len(), 0);

        for filler in ["\u{1}", "é", "\""] {
            let text = filler.repeat(limits::MAX_ARTIFACT_PAGE_BYTES);
            let page = &text[..page_length(&text)];
            assert!(!page.is_empty());
            assert!(serde_json::to_string(page).unwrap().len() <= limits::MAX_ARTIFACT_PAGE_BYTES + 2);
        }
    }
}
