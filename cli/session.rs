//! Which bus a command talks to, and as whom.

use std::io::{IsTerminal, stderr, stdin};

use anyhow::Result;
use crewbus_nats::{Client, Endpoint};
use crewbus_protocol::{Code, Fence, Name, Refusal, RunId, Workspace, token::Token};
use serde::Serialize;

use crate::{
    attach::{
        guards::{approval, rules},
        init::git_hooks,
        seat::Badge,
    },
    bus::on_demand,
    home::{Home, variable},
    output, project,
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

pub fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>, Refusal> {
    variable(name).map(|text| text.trim().parse().map_err(|why| Refusal::invalid(name, why))).transpose()
}

pub fn workspace() -> Result<Workspace, Refusal> {
    Ok(parsed("CREWBUS_WORKSPACE")?.unwrap_or_default())
}

/// In a project that `init` has attached, it starts the local bus if need be.
pub fn endpoint() -> Result<Endpoint> {
    let (known, home) = (known_endpoint(), Home::find());
    let is_down = variable("CREWBUS_URL").is_none() && home.is_ok_and(|home| !home.is_up());
    if is_down && project::here().ok().flatten().is_some_and(|project| project.attachment().exists()) {
        on_demand::start().map_err(|why| Code::Unavailable.because(format!("{why:#}")))?;
        return known_endpoint();
    }
    known
}

pub fn known_endpoint() -> Result<Endpoint> {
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

/// A busy bus may be too slow to admit one try, so that is made again. One that is not there fails at once.
async fn connect(endpoint: &Endpoint, token: &Token) -> Result<Client, Refusal> {
    for _ in 0..2 {
        let began = std::time::Instant::now();
        match Client::connect(endpoint, token).await {
            Err(refusal) if refusal.code == Code::Unavailable && began.elapsed().as_secs() >= 1 => {}
            outcome => return outcome,
        }
    }
    Client::connect(endpoint, token).await
}

/// `CREWBUS_FENCE`, unless the wrapper that set it says that it is the fence of something else.
pub fn inherited_fence(is_for: impl Fn(&str) -> bool) -> Result<Option<Fence>, Refusal> {
    let applies = variable("CREWBUS_FENCE_FOR").is_none_or(|subjects| subjects.lines().any(is_for));
    Ok(parsed("CREWBUS_FENCE")?.filter(|_| applies).map(Fence))
}

/// The token that the environment gives. A harness may strip that from a wrapper's variables and leave the name.
pub fn given_token() -> Result<Option<Token>> {
    let Some(text) = variable("CREWBUS_TOKEN") else {
        let Some(name) = parsed::<Name>("CREWBUS_AGENT")?.filter(|name| !name.is_reserved()) else { return Ok(None) };
        return Ok(Home::find()?.token(&workspace()?, &name));
    };
    let token: Token = text.parse()?;
    if let Some(other) = parsed::<Workspace>("CREWBUS_WORKSPACE")?.filter(|wanted| *wanted != token.workspace) {
        let message =
            format!("CREWBUS_TOKEN is for the workspace {}, not {other}; get a token for that one", token.workspace);
        return Err(Code::Unauthenticated.because(message).into());
    }
    Ok(Some(token))
}

/// Whether this runs under a wrapper, or in a session of an attached harness.
pub fn is_agent() -> bool {
    variable("CREWBUS_AGENT").is_some() || Badge::own().is_some()
}

/// Whether this was started, however indirectly, by a worker or a judge in its slot.
pub fn is_in_slot() -> bool {
    variable("CREWBUS_SLOT").is_some()
}

/// Whether this is part of a reviewer, a check or `setup`. Of all that runs in a slot, only an agent has an identity.
pub fn is_anonymous_in_slot() -> bool {
    is_in_slot() && variable("CREWBUS_AGENT").is_none() && variable("CREWBUS_TOKEN").is_none()
}

/// A hook manager may have installed itself while no session was there to notice.
fn restore_guards() {
    if let Ok(Some(project)) = project::here()
        && let Err(why) = git_hooks::restore(&project)
    {
        output::warn(format!("git's hooks lack crewbus's guards: {why:#}"));
    }
}

impl Session {
    /// Off a terminal the Chief's token only reads, so that an agent's shell does not approve its own request.
    pub fn token(&self, intent: Intent) -> Result<Token> {
        if !self.is_approved {
            if let Some(token) = given_token()? {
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
        Ok(approval::seek(
            client.map_err(|error| output::as_refusal(&error)),
            &command,
            &std::env::current_dir()?,
            offence,
        )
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
        let client = connect(&endpoint()?, &self.token(intent)?).await?.in_trace(variable("TRACEPARENT"));
        // A wrapper's or a session's run is its own agent's, and no part of anyone else's.
        let of_wrapper = parsed::<RunId>("CREWBUS_RUN")?
            .filter(|_| variable("CREWBUS_AGENT").is_none_or(|agent| agent == client.me().as_str()));
        let of_session =
            || Badge::own()?.credentials().ok().filter(|(token, _)| token.name == *client.me()).map(|(_, run)| run);
        let run = of_wrapper.or_else(of_session);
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
