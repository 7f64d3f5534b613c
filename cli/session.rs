//! Which bus a command talks to, and as whom.

use std::io::{IsTerminal, stderr, stdin};

use anyhow::Result;
use crewbus_local::{
    connection::{configured_endpoint, connect, token_from_environment},
    environment::{parse_variable, variable, workspace},
    home::Home,
    on_demand, to_refusal,
};
use crewbus_nats::{Client, Endpoint};
use crewbus_protocol::{Code, Name, RunId, token::Token};
use serde::Serialize;

use crate::{
    commands::harness::{
        guards::{approval, rules},
        init::git_hooks,
        seat::Badge,
    },
    output, paths,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Session {
    /// Print one JSON object, the same as the reply on the wire
    #[arg(long, global = true)]
    pub json: bool,
    /// Use the Chief's token to make changes, though this is not a terminal
    #[arg(long, global = true)]
    chief: bool,
    /// Act for another name; the ledger records both
    #[arg(long = "as", global = true, value_name = "NAME")]
    acting_as: Option<Name>,
    /// An agent has the Chief's approval for this very command line.
    #[arg(skip)]
    is_approved: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Read,
    Change,
}

/// Starts the local bus, without the identity of the agent or the session that this process belongs to.
pub fn start_bus_on_demand() -> Result<()> {
    let mut program = crewbus_exec::detached_crewbus_command()?;
    for name in crewbus_exec::AGENT_VARIABLES.iter().chain(&crewbus_harness::Harness::session_variables()) {
        program.env_remove(name);
    }
    on_demand::start(program)
}

/// In a project that `init` has attached, it starts the local bus if need be.
pub fn endpoint() -> Result<Endpoint> {
    let (known, home) = (configured_endpoint(), Home::find());
    let is_down = variable("CREWBUS_URL").is_none() && home.is_ok_and(|home| !home.is_up());
    if is_down && paths::here().ok().flatten().is_some_and(|project| project.init_record_path().exists()) {
        start_bus_on_demand().map_err(|why| Code::Unavailable.because(format!("{why:#}")))?;
        return configured_endpoint();
    }
    known
}

/// Whether this runs under a wrapper, or in a session of an attached harness.
pub fn is_agent() -> bool {
    variable("CREWBUS_AGENT").is_some() || Badge::own().is_some()
}

/// A hook manager may have installed itself while no session was there to notice.
fn restore_guards() {
    if let Ok(Some(project)) = paths::here()
        && let Err(why) = git_hooks::restore(&project)
    {
        output::warn(format!("git's hooks lack crewbus's guards: {why:#}"));
    }
}

impl Session {
    /// Off a terminal the Chief's token only reads, so that an agent's shell does not approve its own request.
    pub fn token(&self, intent: Intent) -> Result<Token> {
        if !self.is_approved {
            if let Some(token) = token_from_environment()? {
                return Ok(token);
            }
            if let Some(badge) = Badge::own() {
                return Ok(badge.credentials()?.0);
            }
        }
        let (home, workspace) = (Home::find()?, workspace()?);
        let Some(token) = home.token(&workspace, &Name::chief()) else {
            let message =
                format!("there is no token for the workspace {workspace}; set CREWBUS_TOKEN to one from the Chief");
            return Err(Code::Unauthenticated.because(message).into());
        };
        self.permit(intent).map(|()| token)
    }

    /// Whether this may use the Chief's powers that come with the machine: the token in the home, and the services' own.
    pub fn permit(&self, intent: Intent) -> Result<()> {
        let message = match intent {
            Intent::Read => return Ok(()),
            _ if self.is_approved => return Ok(()),
            // Some harnesses give their shell a terminal.
            _ if is_agent() => {
                "this is for the Chief, and this shell is an agent's; the Chief runs it in another terminal"
            }
            _ if self.chief || stdin().is_terminal() || stderr().is_terminal() => return Ok(()),
            _ => {
                "off a terminal the Chief's token only reads. An agent sets CREWBUS_TOKEN to its own; the Chief's own \
                 script adds --chief"
            }
        };
        Err(Code::Forbidden.because(message).into())
    }

    /// Succeeds once the Chief has approved this command of the agent's, and until then asks for that.
    pub async fn seek_approval(&self, words: &[String], offence: &str) -> Result<()> {
        let (client, command) = (self.connect(Intent::Read).await, shlex::try_join(words.iter().map(String::as_str))?);
        Ok(approval::seek(client.map_err(|error| to_refusal(&error)), &command, &std::env::current_dir()?, offence)
            .await?)
    }

    /// An agent's `--chief` counts only with the Chief's approval.
    pub async fn check_chief_flag(&mut self) -> Result<()> {
        if self.chief && is_agent() {
            if !Badge::own().is_some_and(|badge| badge.is_approved) {
                let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
                self.seek_approval(&words, rules::AS_CHIEF).await?;
            }
            self.is_approved = true;
        }
        Ok(())
    }

    pub async fn connect(&self, intent: Intent) -> Result<Client> {
        restore_guards();
        let client = connect(&endpoint()?, &self.token(intent)?).await?.with_traceparent(variable("TRACEPARENT"));
        // A wrapper's or a session's run is its own agent's, and no part of anyone else's.
        let of_wrapper = parse_variable::<RunId>("CREWBUS_RUN")?
            .filter(|_| variable("CREWBUS_AGENT").is_none_or(|agent| agent == client.me().as_str()));
        let of_session =
            || Badge::own()?.credentials().ok().filter(|(token, _)| token.name == *client.me()).map(|(_, run)| run);
        let run = of_wrapper.or_else(of_session);
        Ok(match &self.acting_as {
            Some(name) => client.acting_as(Some(name.clone())),
            None => client.with_run(run),
        })
    }

    /// Prints a result: as JSON, or as `describe` puts it.
    pub fn show<T: Serialize>(&self, result: &T, describe: impl FnOnce(&T) -> String) -> Result<()> {
        Ok(output::print(&if self.json { crewbus_protocol::error::success_reply(result) } else { describe(result) })?)
    }
}
