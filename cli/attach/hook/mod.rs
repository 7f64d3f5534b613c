//! `crewbus hook`: passes a harness's event to the session's attendant, and its answer back.
//!
//! It runs around every tool call, so it starts no runtime and makes no connection to the bus. It always exits 0:
//! a harness takes 2 for a denial, and shows the user any other code.

mod dialect;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::ValueEnum;
use crewbus_protocol::limits::MIB;
use serde::{Deserialize, Serialize};

use super::{
    harness::Harness,
    seat::{Line, Visitor},
};
use crate::{input, output, project::Project};

/// The input has the whole of a file that is being written.
const INPUT_BYTES: usize = 64 * MIB;

#[derive(clap::Args)]
pub struct Args {
    pub harness: Harness,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub harness: Harness,
    pub session: String,
    pub directory: PathBuf,
    pub is_in_subagent: bool,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// Also after a compaction, where the harness says so.
    Start,
    Prompt,
    /// Before a tool.
    Edit(Vec<PathBuf>),
    Shell(String),
    ToolDone,
    /// The context may be about to be compacted.
    Compacting,
    AwaitingUser,
    TurnOver {
        was_prolonged: bool,
    },
    /// The turn ended in an error from the model's provider. It holds ASP's health for that.
    TurnFailed(String),
    End {
        is_followed: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// Stops a tool call, or prolongs a turn.
    pub objection: Option<String>,
    /// For the model.
    pub context: Vec<String>,
    /// For the user.
    pub warning: Option<String>,
}

impl Answer {
    /// For an event that could not be put to the bus.
    pub fn unguarded(kind: &Kind, why: &str, is_strict: bool, should_warn: bool) -> Self {
        let (objection, outcome) = match is_strict {
            true => (matches!(kind, Kind::Edit(_)), "edits are refused, since [hooks] strict is set"),
            false => (false, "editing goes on without leases"),
        };
        let text = format!("crewbus is not reachable, so {outcome}: {why}");
        Self { objection: objection.then(|| text.clone()), context: Vec::new(), warning: should_warn.then_some(text) }
    }
}

pub fn is_strict(directory: &Path) -> bool {
    let project = Project::containing(directory).ok().flatten();
    project.and_then(|project| project.draft_config().ok()).is_some_and(|config| config.hooks.strict)
}

fn consult(visitor: &Visitor, event: &Event) -> Result<Option<(Answer, Line)>> {
    let mut line = match Line::to_known(visitor) {
        Some(line) => line?,
        None if matches!(event.kind, Kind::End { .. }) => return Ok(None),
        None => Line::open(visitor, Some(event.harness))?,
    };
    Ok(Some((line.receive()?, line)))
}

fn relay(harness: Harness) -> Option<()> {
    let (name, event) = dialect::read(harness, &input::read_text(Path::new("-"), INPUT_BYTES).ok()?)?;
    let visitor = Visitor::Hook(event);
    let Visitor::Hook(event) = &visitor else { unreachable!("it was just made") };
    let (answer, line) = match consult(&visitor, event) {
        Ok(consulted) => consulted.map(|(answer, line)| (answer, Some(line)))?,
        Err(why) => {
            let (why, is_strict) = (format!("{why:#}"), is_strict(&event.directory));
            (Answer::unguarded(&event.kind, &why, is_strict, event.kind == Kind::Start), None)
        }
    };
    output::print(&dialect::write(&name, event, answer)?.to_string()).ok()?;
    // Mail counts as read only now.
    _ = line.map(|mut line| line.send(&()));
    Some(())
}

/// Takes the words after `hook` as they come, since a usage error exits 2.
pub fn run(words: &[OsString]) {
    match words.iter().find_map(|word| Harness::from_str(word.to_str()?, true).ok()) {
        Some(harness) => {
            let has_spoken = std::panic::catch_unwind(|| relay(harness)).is_ok_and(|spoken| spoken.is_some());
            if !has_spoken && harness == Harness::Gemini {
                _ = output::print("{}");
            }
        }
        None => output::note("crewbus: name the harness: crewbus hook claude-code|codex|gemini"),
    }
}
