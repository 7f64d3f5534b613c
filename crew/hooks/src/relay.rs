//! The work of `crewbus hook`: passes a harness's event to the session's daemon, and brings back the response.
//!
//! A hook runs before and after every tool call, so it has to be quick. It makes no connection to the bus, and starts
//! no runtime unless the daemon cannot be reached.

use std::{io, panic::catch_unwind, path::Path};

use anyhow::Result;
use crewbus_harness::{
    Harness,
    hook::{HookEvent, HookEventKind, HookMode, HookRequest, HookResponse, check_permission},
};
use crewbus_local::{environment::is_anonymous_in_slot, input::read_text};
use crewbus_protocol::limits::MIB;
use crewbus_repo::{Project, block_on};

use crate::{
    discovery::{DaemonConnection, DaemonRequest},
    outage::Outage,
};

/// This is large because the input has the whole of a file that is being written.
const MAX_INPUT_BYTES: usize = 64 * MIB;

/// What the hook has to print.
pub struct HookOutput {
    pub text: String,
    /// The daemon that wrote the response, if one did.
    daemon: Option<DaemonConnection>,
}

impl HookOutput {
    fn without_daemon(text: String) -> Self {
        Self { text, daemon: None }
    }

    /// Tells the daemon that the text has been printed. Only then does the mail in it count as read.
    pub fn confirm_printed(self) {
        if let Some(mut daemon) = self.daemon {
            // A daemon that sent no mail has hung up already. After any other failure, the mail is delivered again.
            _ = daemon.send(&());
        }
    }
}

/// Reads the hook's standard input, and returns what to print, if anything.
pub fn respond(harness: Harness, mode: HookMode) -> Option<HookOutput> {
    let output = match mode {
        // A bug of ours must not stop the user's session, so a panic counts as having nothing to say.
        HookMode::Relay => catch_unwind(|| relay_event(harness)).unwrap_or(None),
        HookMode::CheckPermission(policy_file) => {
            // Input that cannot be read counts as empty, which is refused.
            let tool_call = read_input().unwrap_or_default();
            Some(HookOutput::without_daemon(check_permission(harness, &policy_file, &tool_call).to_string()))
        }
        HookMode::Duplicate => {
            // The input is not needed. It is read only so that the harness does not write to a closed pipe.
            _ = io::copy(&mut io::stdin(), &mut io::sink());
            None
        }
    };
    output.or_else(|| harness.empty_hook_output().map(|text| HookOutput::without_daemon(text.to_owned())))
}

fn read_input() -> Result<String> {
    read_text(Path::new("-"), MAX_INPUT_BYTES)
}

fn relay_event(harness: Harness) -> Option<HookOutput> {
    // The input is read in any case, so that the harness does not write to a closed pipe.
    let request = HookRequest::parse(harness, &read_input().ok()?)?;
    if is_anonymous_in_slot() {
        return None;
    }

    match ask_daemon(&request) {
        Ok(output) => output,
        Err(error) => {
            let response = response_without_daemon(&request.event, &error);
            Some(HookOutput::without_daemon(request.format_response(response)?.to_string()))
        }
    }
}

/// Sends the event to the session's daemon. Returns `None` if there is nothing to print.
fn ask_daemon(request: &HookRequest) -> Result<Option<HookOutput>> {
    let event = &request.event;
    let daemon_request = DaemonRequest::Hook(event.clone());
    let mut daemon = match DaemonConnection::to_session(&event.session, &daemon_request)? {
        Some(daemon) => daemon,
        // A session that is ending has no use for a new daemon.
        None if matches!(event.kind, HookEventKind::SessionEnd { .. }) => return Ok(None),
        None => DaemonConnection::find_or_start(&daemon_request)?,
    };

    let Some(json) = request.format_response(daemon.receive()?) else { return Ok(None) };
    Ok(Some(HookOutput { text: json.to_string(), daemon: Some(daemon) }))
}

fn response_without_daemon(event: &HookEvent, error: &anyhow::Error) -> HookResponse {
    let outage = Outage { reason: format!("{error:#}"), is_strict: is_strict(&event.directory) };
    let mut response = outage.response_to(&event.kind);
    // Without a daemon, nothing remembers whether the user has been warned. So only the first event warns.
    if event.kind != HookEventKind::SessionStart {
        response.warning = None;
    }
    response
}

fn is_strict(directory: &Path) -> bool {
    let Ok(Some(project)) = block_on(async || Project::containing(directory).await) else { return false };
    project.draft_config().is_ok_and(|config| config.hooks.strict)
}
