//! `crewbus hook`: passes a harness's event to the session's attendant, and its answer back.
//!
//! It runs around every tool call, so it starts no runtime and makes no connection to the bus. It always exits 0:
//! a harness takes 2 for a denial, and shows the user any other code.

use std::{ffi::OsString, path::Path};

use anyhow::Result;
pub use crewbus_harness::hook::{HookEvent, HookEventKind, HookResponse};
use crewbus_harness::{
    Harness,
    hook::{HookMode, HookRequest, check_permission},
};
use crewbus_local::environment;
use crewbus_local::input;
use crewbus_protocol::limits::MIB;
use crewbus_repo::{Project, block_on};

use crate::{
    commands::harness::seat::{Line, Visitor},
    output,
};

/// The input has the whole of a file that is being written.
const INPUT_BYTES: usize = 64 * MIB;

#[derive(clap::Args)]
pub struct Args {
    /// claude-code, codex or gemini
    pub harness: Harness,
}

pub fn is_strict(directory: &Path) -> bool {
    let project = block_on(async || Project::containing(directory).await).ok().flatten();
    project.and_then(|project| project.draft_config().ok()).is_some_and(|config| config.hooks.strict)
}

fn consult(visitor: &Visitor, event: &HookEvent) -> Result<Option<(HookResponse, Line)>> {
    let mut line = match Line::to_known(visitor) {
        Some(line) => line?,
        None if matches!(event.kind, HookEventKind::SessionEnd { .. }) => return Ok(None),
        None => Line::open(visitor, Some(event.harness))?,
    };
    Ok(Some((line.receive()?, line)))
}

fn relay(harness: Harness) -> Option<()> {
    let request = HookRequest::parse(harness, &input::read_text(Path::new("-"), INPUT_BYTES).ok()?)?;
    // The input is read first, so that the harness does not write to a closed pipe.
    if environment::is_anonymous_in_slot() {
        return None;
    }
    let visitor = Visitor::Hook(request.event.clone());
    let event = &request.event;
    let (answer, line) = match consult(&visitor, event) {
        Ok(consulted) => consulted.map(|(answer, line)| (answer, Some(line)))?,
        Err(why) => {
            let (why, is_strict) = (format!("{why:#}"), is_strict(&event.directory));
            (
                HookResponse::bus_unreachable(&event.kind, &why, is_strict, event.kind == HookEventKind::SessionStart),
                None,
            )
        }
    };
    output::print(&request.format_response(answer)?.to_string()).ok()?;
    // Mail counts as read only now.
    _ = line.map(|mut line| line.send(&()));
    Some(())
}

/// Takes the words after `hook` as they come, since a usage error exits 2.
pub fn run(words: &[OsString]) {
    match words.iter().find_map(|word| Harness::from_name(word.to_str()?)) {
        Some(harness) => {
            let has_spoken = match HookMode::from_arguments(harness, words) {
                HookMode::Relay => std::panic::catch_unwind(|| relay(harness)).is_ok_and(|spoken| spoken.is_some()),
                HookMode::CheckPermission(policy) => {
                    // Input that cannot be read counts as empty, which is refused.
                    let call = input::read_text(Path::new("-"), INPUT_BYTES).unwrap_or_default();
                    output::print(&check_permission(harness, &policy, &call).to_string()).is_ok()
                }
                HookMode::Duplicate => {
                    // Only so that the harness does not write to a closed pipe.
                    _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                    false
                }
            };
            if !has_spoken && harness == Harness::Gemini {
                _ = output::print("{}");
            }
        }
        None => output::note("crewbus: name the harness: crewbus hook claude-code|codex|gemini"),
    }
}
