//! Picks a name such as `claude-1` for a session whose environment gives it none, and gets a token for that name.
//!
//! The home keeps two files for each such name, in `sessions/names/WORKSPACE/`. `NAME.token` holds the token, so that a
//! later session can use the name again. `NAME.lock` is locked while a session of this home has the name.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use crewbus_local::{
    environment::workspace,
    files::{try_lock, write_private},
    home::Home,
};
use crewbus_nats::{Client, Endpoint};
use crewbus_protocol::{Code, Name, Refusal, Workspace, access, registry, status, token::Token};

use crate::discovery::sessions_directory;

/// The highest number in a name.
const MAX_SESSIONS: u16 = 1_000;

/// The agent that a session acts as.
pub struct Agent {
    pub token: Token,
    pub client: Client,
    /// A name that we picked is ours for as long as this file is open. A name from the environment has no lock.
    pub name_lock: Option<File>,
}

/// Takes the lowest name that no session of this home has, and that nobody is using on the bus.
pub async fn take_free_name(prefix: &str, endpoint: &Endpoint) -> Result<Agent> {
    let home = Home::find()?;
    let workspace = workspace()?;
    let enroller_token = home
        .token(&workspace, &Name::enroller())
        .context("this machine cannot enrol sessions; set the variables that `crewbus invite NAME` prints for it")?;

    for number in 1..=MAX_SESSIONS {
        let name: Name = format!("{prefix}-{number}").parse().map_err(anyhow::Error::msg)?;
        let Some(name_lock) = try_lock(&name_file(&workspace, &name, "lock")?)? else { continue };
        // A name among the home's own tokens is a worker's, and the worker may come back.
        if home.token(&workspace, &name).is_some() {
            continue;
        }
        let Some(token) = token_for(&name, endpoint, &enroller_token).await? else { continue };

        let client = Client::connect(endpoint, &token).await?;
        if is_available(&name, &client).await? {
            return Ok(Agent { token, client, name_lock: Some(name_lock) });
        }
    }
    bail!("all the names from {prefix}-1 to {prefix}-{MAX_SESSIONS} are taken; end some sessions")
}

fn name_file(workspace: &Workspace, name: &Name, extension: &str) -> Result<PathBuf> {
    Ok(sessions_directory()?.join(format!("names/{workspace}/{name}.{extension}")))
}

/// The token that this home has for the name, or a new one if nobody has ever had the name. Returns `None` if the name
/// is someone else's.
async fn token_for(name: &Name, endpoint: &Endpoint, enroller_token: &Token) -> Result<Option<Token>> {
    let token_file = name_file(&enroller_token.workspace, name, "token")?;
    if let Ok(text) = fs::read_to_string(&token_file)
        && let Ok(saved_token) = text.parse()
    {
        match Client::connect(endpoint, &saved_token).await {
            Ok(_) => return Ok(Some(saved_token)),
            Err(refusal) if refusal.code == Code::Unauthenticated => {}
            Err(refusal) => return Err(refusal.into()),
        }
    }

    let enroller = Client::connect(endpoint, enroller_token).await?;
    let token = Token::generate(enroller_token.workspace.clone(), name.clone());
    write_private(&token_file, &token.reveal())?;
    match enrol(&enroller, &token).await {
        Ok(()) => Ok(Some(token)),
        Err(Refusal { code: Code::Forbidden | Code::Invalid | Code::AgentDisabled, .. }) => Ok(None),
        Err(refusal) => Err(refusal.into()),
    }
}

async fn enrol(enroller: &Client, token: &Token) -> Result<(), Refusal> {
    enroller.call(&registry::Enrol { name: token.name.clone() }).await?;
    enroller.call(&access::Enrol { name: token.name.clone(), token_hash: token.hash() }).await?;
    Ok(())
}

/// Whether the agent may work, and no other process is running as it.
async fn is_available(name: &Name, client: &Client) -> Result<bool, Refusal> {
    let agent = client.call(&registry::Show { name: name.clone() }).await?.agent;
    if !agent.liveness.may_work() {
        return Ok(false);
    }
    match client.call(&status::Show { agent_id: name.to_string() }).await {
        Ok(reply) => Ok(!reply.agent.is_present()),
        Err(refusal) if refusal.code == Code::UnknownAgent => Ok(true),
        Err(refusal) => Err(refusal),
    }
}
