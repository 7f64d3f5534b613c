//! A hook's event and our response to it, in a form that is the same for every harness.
//!
//! The hook and the session daemon send these to each other as JSON.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::harnesses::Harness;

/// Something that happened in a harness's session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookEvent {
    pub harness: Harness,
    /// The harness's id for the session.
    pub session: String,
    /// The session's working directory or, for a shell command, the command's.
    pub directory: PathBuf,
    pub is_in_subagent: bool,
    pub kind: HookEventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HookEventKind {
    /// The session has started. Some harnesses also send this after they compact the context.
    #[serde(rename = "Start")]
    SessionStart,
    /// The user has sent a prompt.
    Prompt,
    /// A tool is about to edit these files.
    Edit(Vec<PathBuf>),
    /// A tool is about to run this script.
    Shell(String),
    #[serde(rename = "ToolDone")]
    ToolFinished,
    /// The context may be about to be compacted.
    Compacting,
    AwaitingUser,
    #[serde(rename = "TurnOver")]
    TurnEnded {
        /// Whether a hook has already kept this turn from ending.
        #[serde(rename = "was_prolonged")]
        was_continued: bool,
    },
    /// The turn ended in an error from the model's provider. The text is the ASP health state for that error.
    TurnFailed(String),
    #[serde(rename = "End")]
    SessionEnd {
        /// Whether the same process goes on with another session, as it does after `/clear`.
        #[serde(rename = "is_followed")]
        has_next_session: bool,
    },
}

/// What crewbus has to say about an event.
#[derive(Default, Serialize, Deserialize)]
pub struct HookResponse {
    /// If this is set, the tool call is stopped, or the turn is kept from ending.
    #[serde(rename = "objection")]
    pub block_reason: Option<String>,
    /// Text for the model.
    pub context: Vec<String>,
    /// Text for the user.
    pub warning: Option<String>,
}
