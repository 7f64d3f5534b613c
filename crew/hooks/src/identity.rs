//! Decides as whom a `crewbus` command acts.
//!
//! The first of these that applies gives its token:
//!
//! 1. The environment: `CREWBUS_TOKEN` or `CREWBUS_AGENT`.
//! 2. The session in whose shell the command runs.
//! 3. The Chief's token in the home. Without a terminal or `--chief` it can only read, so that a coding agent does not
//!    approve its own request by accident.
//!
//! An agent's command acts as the Chief if it has `--chief` and the Chief has approved that command.

use std::io::{IsTerminal, stderr, stdin};

use anyhow::Result;
use crewbus_local::{
    connection::{connect, token_from_environment},
    environment::{parse_variable, variable, workspace},
    home::Home,
};
use crewbus_nats::Client;
use crewbus_protocol::{Code, Name, RunId, token::Token};

use crate::{discovery::SessionInfo, local_bus};

/// What a command is going to do on the bus.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Read,
    Change,
}

/// Whether the command has `--chief`.
#[derive(Clone, Copy, PartialEq)]
pub enum ChiefFlag {
    Absent,
    Given,
    /// An agent gave it, and the Chief has approved this very command line.
    Approved,
}

/// What the command line says about as whom to act.
pub struct Identity {
    pub chief_flag: ChiefFlag,
    /// The name given with `--as`.
    pub acting_as: Option<Name>,
}

/// Whether this process runs under a worker or `crewbus run`, or in a session's shell.
pub fn is_agent() -> bool {
    variable("CREWBUS_AGENT").is_some() || SessionInfo::current().is_some()
}

impl Identity {
    /// The token with which the command connects.
    pub fn token(&self, intent: Intent) -> Result<Token> {
        if self.chief_flag != ChiefFlag::Approved {
            if let Some(token) = token_from_environment()? {
                return Ok(token);
            }
            if let Some(session) = SessionInfo::current() {
                return Ok(session.require_credentials()?.token);
            }
        }

        let token = chief_token()?;
        self.check_chief_access(intent)?;
        Ok(token)
    }

    /// Fails unless the command may use the Chief's credentials on this machine. Those are the Chief's token in the
    /// home, and the services' own credentials.
    pub fn check_chief_access(&self, intent: Intent) -> Result<()> {
        if intent == Intent::Read || self.chief_flag == ChiefFlag::Approved {
            return Ok(());
        }

        // This comes before the test for a terminal, because some harnesses give their shell one.
        if is_agent() {
            let message = "only the Chief may do this, and this shell is an agent's; the Chief can run it in another \
                           terminal";
            return Err(Code::Forbidden.because(message).into());
        }

        if self.chief_flag == ChiefFlag::Given || stdin().is_terminal() || stderr().is_terminal() {
            return Ok(());
        }
        let message = "without a terminal, the Chief's token can only read. In a script of your own, add --chief. An \
                       agent must set CREWBUS_TOKEN to its own token";
        Err(Code::Forbidden.because(message).into())
    }

    /// Connects to the bus. In an attached project, this starts the local bus if need be.
    pub async fn connect(&self, intent: Intent) -> Result<Client> {
        let endpoint = local_bus::endpoint()?;
        let token = self.token(intent)?;
        let client = connect(&endpoint, &token).await?.with_traceparent(variable("TRACEPARENT"));

        let run_id = current_run_of(client.me())?;
        Ok(match &self.acting_as {
            Some(name) => client.acting_as(Some(name.clone())),
            None => client.with_run(run_id),
        })
    }
}

fn chief_token() -> Result<Token> {
    let home = Home::find()?;
    let workspace = workspace()?;
    let Some(token) = home.token(&workspace, &Name::chief()) else {
        let message =
            format!("there is no token for the workspace {workspace}; set CREWBUS_TOKEN to one from the Chief");
        return Err(Code::Unauthenticated.because(message).into());
    };
    Ok(token)
}

/// The worker's or the session's run that this process is part of, but only if that run is `agent`'s own.
fn current_run_of(agent: &Name) -> Result<Option<RunId>> {
    if let Some(run_id) = parse_variable("CREWBUS_RUN")?
        && variable("CREWBUS_AGENT").is_none_or(|name| name == agent.as_str())
    {
        return Ok(Some(run_id));
    }
    if let Some(session) = SessionInfo::current()
        && let Ok(credentials) = session.require_credentials()
        && credentials.token.name == *agent
    {
        return Ok(Some(credentials.run_id));
    }
    Ok(None)
}
