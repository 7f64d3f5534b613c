//! What people say about a task: the Chief's review comments, messages to its agent, and the reasons for decisions.

use super::commit::Commit;
use crate::{Fence, Name, Timestamp, limits};

requests! {
    /// A remark on one line of a task's diff.
    pub struct LineComment {
        #[schemars(length(min = 1, max = 4096))]
        pub path: String,
        /// The line's number in the task's version of the file or, for a line that the task removes, in the old one.
        pub line: u32,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub is_removed: bool,
        /// The text of that line, by which it can be found after it has moved.
        #[serde(default)]
        #[schemars(length(max = limits::MAX_QUOTED_LINE_CHARS))]
        pub quote: String,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub text: String,
    }
}

data! {
    /// One time that the Chief has sent a task's change back.
    pub struct ReworkRequest {
        /// The attempt that made the change.
        pub fence: Fence,
        /// The commit that had it.
        pub commit: Commit,
        pub note: Option<String>,
        pub comments: Vec<LineComment>,
        pub at: Timestamp,
    }

    /// Someone's words about a task.
    pub struct Note {
        pub kind: NoteKind,
        pub by: Name,
        pub text: String,
        /// The attempt that was under way.
        pub fence: Option<Fence>,
        pub at: Timestamp,
    }
}

string_enum! {
    /// Why a note was written.
    NoteKind {
        // The Chief has sent it to the task's agent. Later attempts find it in their briefs.
        Message = "message",
        // It is the evidence for an approval.
        Approval = "approval",
        // These two give the reason for stopping and for canceling the task.
        Stop = "stop",
        Cancel = "cancel",
    }
}

impl ReworkRequest {
    /// The output of the attempt whose change is sent back.
    pub const REASON: &str = "the Chief has asked for a rework";
}
