//! What the environment of an agent's process tells it about itself.

use anyhow::Result;
use crewbus_exec::Launch;
use crewbus_local::home::Home;

use crate::session::AgentSession;

/// Lets the process act on the bus as the session's agent.
pub fn set_identity(launch: &mut Launch, session: &AgentSession) -> Result<()> {
    let mut home = Home::find()?;
    if launch.confinement.sandbox.is_enabled() {
        home = Home::at(launch.confinement.slot.crewbus_home());
        // A harness may hide CREWBUS_TOKEN from its shell. Our command line then finds the token by the agent's name.
        home.save_token(&session.token)?;
        if let Some(certificate) = &session.endpoint.ca {
            launch.confinement.access.read.push(certificate.clone());
        }
    }
    for (name, value) in session.environment(&home) {
        launch.set_env(name, value);
    }
    Ok(())
}

/// A command has no flag that we know of, so it learns its model from this variable.
pub fn set_model(launch: &mut Launch, model: Option<String>) {
    if let Some(model) = model {
        launch.set_env("CREWBUS_MODEL", model.replace('\0', ""));
    }
}
