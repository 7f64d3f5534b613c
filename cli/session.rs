//! Which bus a command talks to, and as whom.

use std::io::{IsTerminal, stderr, stdin};

use anyhow::Result;
use crewbus_nats::{Client, Endpoint};
use crewbus_protocol::{Code, Fence, Name, Refusal, Workspace, token::Token};
use serde::Serialize;

use crate::{
    home::{Home, variable},
    output,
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
}

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Read,
    Change,
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>, Refusal> {
    variable(name).map(|text| text.trim().parse().map_err(|why| Refusal::invalid(name, why))).transpose()
}

pub fn workspace() -> Result<Workspace, Refusal> {
    Ok(parsed("CREWBUS_WORKSPACE")?.unwrap_or_default())
}

pub fn endpoint() -> Result<Endpoint> {
    let (url, ca) = (variable("CREWBUS_URL"), variable("CREWBUS_CA").map(std::path::absolute).transpose()?);
    if let Some(url) = url {
        let local = || Home::find().ok()?.address().filter(|address| address.nats_url == url)?.ca_file;
        return Ok(Endpoint { ca: ca.or_else(local), url });
    }
    let home = Home::find()?;
    home.await_start();
    let missing =
        || format!("no bus has been started in {}; run `crewbus up`, or set CREWBUS_URL", home.path().display());
    let local = home.address().ok_or_else(|| Code::Unavailable.because(missing()))?.endpoint();
    Ok(Endpoint { ca: ca.or(local.ca), ..local })
}

/// `CREWBUS_FENCE`, unless the wrapper that set it says that it is the fence of something else.
pub fn inherited_fence(is_for: impl Fn(&str) -> bool) -> Result<Option<Fence>, Refusal> {
    let applies = variable("CREWBUS_FENCE_FOR").is_none_or(|subjects| subjects.lines().any(is_for));
    Ok(parsed("CREWBUS_FENCE")?.filter(|_| applies).map(Fence))
}

impl Session {
    /// Off a terminal the Chief's token only reads, so that an agent's shell does not approve its own request.
    pub fn token(&self, intent: Intent) -> Result<Token> {
        if let Some(text) = variable("CREWBUS_TOKEN") {
            let token: Token = text.parse()?;
            if let Some(other) = parsed::<Workspace>("CREWBUS_WORKSPACE")?.filter(|wanted| *wanted != token.workspace) {
                let message = format!(
                    "CREWBUS_TOKEN is for the workspace {}, not {other}; get a token for that one",
                    token.workspace
                );
                return Err(Code::Unauthenticated.because(message).into());
            }
            return Ok(token);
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
        if intent == Intent::Change && !(self.chief || stdin().is_terminal() || stderr().is_terminal()) {
            let message = "off a terminal the Chief's token only reads. An agent sets CREWBUS_TOKEN to its own; the \
                           Chief's own script adds --chief";
            return Err(Code::Forbidden.because(message).into());
        }
        Ok(())
    }

    pub async fn connect(&self, intent: Intent) -> Result<Client> {
        let client = Client::connect(&endpoint()?, &self.token(intent)?).await?.in_trace(variable("TRACEPARENT"));
        // A wrapper's run is its own agent's, and no part of anyone else's.
        let run = parsed::<crewbus_protocol::RunId>("CREWBUS_RUN")?
            .filter(|_| variable("CREWBUS_AGENT").is_none_or(|agent| agent == client.me().as_str()));
        Ok(match &self.acting_as {
            Some(name) => client.acting_as(Some(name.clone())),
            None => client.in_run(run),
        })
    }

    /// Prints a result: as JSON, or as `describe` puts it.
    pub fn show<T: Serialize>(&self, result: &T, describe: impl FnOnce(&T) -> String) -> Result<()> {
        Ok(output::print(&if self.json { crewbus_protocol::error::success(result) } else { describe(result) })?)
    }
}
