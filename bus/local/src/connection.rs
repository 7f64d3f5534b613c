//! Finds the bus that this process should use, and the token that its environment gives.

use std::time::{Duration, Instant};

use anyhow::Result;
use crewbus_nats::{Client, Endpoint};
use crewbus_protocol::{Code, Name, Refusal, Workspace, token::Token};

use crate::{
    environment::{parse_variable, variable, workspace},
    home::Home,
};

pub const LOOPBACK: &str = "127.0.0.1";
pub const DEFAULT_NATS_PORT: u16 = 4766;
pub const DEFAULT_HTTP_PORT: u16 = 4767;

const CONNECT_ATTEMPTS: usize = 3;
/// A connection that fails sooner than this was refused. One that fails later met a busy bus.
const SLOW_FAILURE: Duration = Duration::from_secs(1);

/// The bus that `CREWBUS_URL` names, or else the one that `up` last started in the home. It starts no bus.
pub fn configured_endpoint() -> Result<Endpoint> {
    let given_ca = variable("CREWBUS_CA").map(std::path::absolute).transpose()?;
    if let Some(url) = variable("CREWBUS_URL") {
        let local_ca = || Home::find().ok()?.address().filter(|address| address.nats_url == url)?.ca_file;
        return Ok(Endpoint { ca: given_ca.or_else(local_ca), url });
    }

    let home = Home::find()?;
    home.wait_for_start();
    let Some(address) = home.address() else {
        let message = format!(
            "no bus has been started in {}; run `crewbus start` (or `crewbus up` for the bus alone), \
             or set CREWBUS_URL",
            home.path().display()
        );
        return Err(Code::Unavailable.because(message).into());
    };
    let local = address.endpoint();
    Ok(Endpoint { ca: given_ca.or(local.ca), url: local.url })
}

/// Connects, and tries again if the bus was too busy to answer in time. A bus that is not there fails at once.
pub async fn connect(endpoint: &Endpoint, token: &Token) -> Result<Client, Refusal> {
    for _ in 1..CONNECT_ATTEMPTS {
        let started = Instant::now();
        match Client::connect(endpoint, token).await {
            Err(refusal) if refusal.code == Code::Unavailable && started.elapsed() >= SLOW_FAILURE => {
                tracing::debug!("connecting again: {refusal}");
            }
            outcome => return outcome,
        }
    }
    Client::connect(endpoint, token).await
}

/// The token in `CREWBUS_TOKEN`, or else the home's token for `CREWBUS_AGENT`.
///
/// The second is for harnesses that remove anything like a secret from their shell's environment.
pub fn token_from_environment() -> Result<Option<Token>> {
    let Some(text) = variable("CREWBUS_TOKEN") else {
        return match parse_variable::<Name>("CREWBUS_AGENT")? {
            Some(name) if !name.is_reserved() => Ok(Home::find()?.token(&workspace()?, &name)),
            _ => Ok(None),
        };
    };

    let token: Token = text.parse()?;
    if let Some(wanted) = parse_variable::<Workspace>("CREWBUS_WORKSPACE")?
        && wanted != token.workspace
    {
        let message =
            format!("CREWBUS_TOKEN is for the workspace {}, not {wanted}; get a token for that one", token.workspace);
        return Err(Code::Unauthenticated.because(message).into());
    }
    Ok(Some(token))
}
