//! Starts this machine's bus when a session or a command needs it and it is down.

use anyhow::Result;
use crewbus_exec::{AGENT_VARIABLES, detached_crewbus_command};
use crewbus_harness::Harness;
use crewbus_local::{connection::configured_endpoint, environment::variable, home::Home, on_demand};
use crewbus_nats::Endpoint;
use crewbus_protocol::Code;
use crewbus_repo::{Project, block_on};

/// The bus that a command should use. In a project that `init` has attached, this starts the local bus if need be.
pub fn endpoint() -> Result<Endpoint> {
    // This comes first because it waits for a bus that is in the middle of starting.
    let configured = configured_endpoint();
    if is_down() && is_in_attached_project() {
        start().map_err(|error| Code::Unavailable.because(format!("{error:#}")))?;
        return configured_endpoint();
    }
    configured
}

/// Starts the local bus, unless there is a bus to use already. The bus does not inherit the identity of the agent or
/// the session that this process belongs to.
pub(crate) fn start() -> Result<()> {
    let mut program = detached_crewbus_command()?;
    for name in AGENT_VARIABLES.into_iter().chain(Harness::session_variables()) {
        program.env_remove(name);
    }
    on_demand::start(program)
}

/// Whether the local bus is the one to use, and is not running.
fn is_down() -> bool {
    variable("CREWBUS_URL").is_none() && Home::find().is_ok_and(|home| !home.is_up())
}

fn is_in_attached_project() -> bool {
    matches!(block_on(Project::current), Ok(Some(project)) if project.init_record_path().exists())
}
