//! `crewbus a2a`.

use std::{path::Path, time::Duration};

use anyhow::{Result, anyhow};
use crewbus_a2a::card::{self, Card};
use crewbus_http::outgoing::{self, OutgoingError};
use crewbus_local::{input::read_message, time::parse_duration};
use crewbus_protocol::{
    Capability, Name, Refusal,
    a2a::{Directory, Expose, RemoteAgent, Remove, ShowDirectory},
    address::Address,
    limits,
};
use crewbus_views::text::joined;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::{
    commands::agents::outside::{self, Proof},
    output::{self, table},
    session::{Intent, Session},
};

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a remote agent from its card, so that tasks can be delegated to it
    Add {
        /// The agent's address, its card's address, or a file; a file is read without calling anyone
        #[arg(value_name = "URL|FILE")]
        card: String,
        /// Its name in the crew [default: from the card]
        #[arg(long)]
        name: Option<Name>,
        #[command(flatten)]
        proof: Proof,
        /// How long it may take over one message
        #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
        timeout: Duration,
    },
    /// Stop using a remote agent
    Remove { name: Name },
    /// Give an agent a card, so that callers can ask for it by name
    Expose { name: Name },
    /// Take an agent's card away
    Hide { name: Name },
    /// List the remote agents and the exposed ones
    List,
}

async fn fetch(url: &str, proof: &Proof) -> Result<Value> {
    let (http, address) = (outside::caller()?, proof.at(url.to_owned())?);
    let under = card::PATHS.map(|path| format!("{}/{path}", url.trim_end_matches('/')));
    let places = if url.ends_with(".json") { vec![url.to_owned()] } else { [&under[..], &[url.to_owned()]].concat() };
    let found = async {
        for place in places {
            let request = http.request(Method::GET, &place, &address)?.header("A2A-Version", "1.0");
            match outgoing::send(request.timeout(PATIENCE)).await? {
                response if response.status().is_success() => {
                    return outgoing::read_json(response, limits::MAX_BODY_BYTES).await;
                }
                response if [StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED].contains(&response.status()) => {}
                response => return Err(OutgoingError::Refused(format!("its server says {}", response.status()))),
            }
        }
        Err(OutgoingError::Refused(format!("it has no card at {}", card::PATHS[0])))
    };
    found.await.map_err(|trouble| anyhow!("{url} {trouble}; check the address, or save the card and name the file"))
}

async fn add(source: &str, name: Option<Name>, proof: &Proof, timeout: Duration, session: &Session) -> Result<()> {
    let (client, is_named, is_url) = (session.connect(Intent::Change).await?, name.is_some(), source.contains("://"));
    let card = if is_url { fetch(source, proof).await? } else { read_message(Path::new(source))? };
    let Card { mut remote, mut warnings } =
        card::read(&card, name, timeout.as_millis().try_into().unwrap_or(u64::MAX))?;
    let given = proof.at(remote.address.url)?;
    remote.address = Address { auth_header: given.auth_header.or(remote.address.auth_header), ..given };
    let RemoteAgent { name, address, skills, .. } = &remote;
    let origin = |url: &str| reqwest::Url::parse(url).ok().map(|url| url.origin());
    if is_url && address.credential.is_some() && origin(source) != origin(&address.url) {
        let why =
            format!("the card would send it to {}; if that is right, save the card and name the file", address.url);
        return Err(Refusal::invalid("--credential", why).into());
    }
    let known = client.call(&ShowDirectory {}).await?.remotes;
    if let Some(other) = known.iter().find(|other| !is_named && other.name == *name && other.address.url != address.url)
    {
        let why = format!("{name} is already the agent at {}; choose another with --name", other.address.url);
        return Err(Refusal::invalid("name", why).into());
    }
    if card::wants_credential(&card) && address.credential.is_none() {
        warnings.push(
            "the card asks for a credential; keep one with `crewbus credential set`, and add --credential".to_owned(),
        );
    }
    let capabilities = skills.iter().filter(|skill| skill.parse::<Capability>().is_ok()).cloned().collect();
    outside::register(&client, &remote.name, &remote, capabilities).await?;
    warnings.iter().for_each(output::warn);
    session.show(&json!({ "agent": remote, "warnings": warnings }), |_| {
        let (name, url) = (&remote.name, output::sanitize_line(&remote.address.url));
        format!("{name} is the agent at {url}. Give it work with `crewbus task add TITLE --to {name}`.")
    })
}

fn describe(Directory { remotes, exposed }: &Directory) -> String {
    let row = |one: &RemoteAgent| {
        [one.name.to_string(), one.address.url.clone(), one.dialect.to_string(), joined(&one.skills)]
    };
    let remotes = match &remotes[..] {
        [] => "No remote agents; `crewbus a2a add URL` registers one.".to_owned(),
        remotes => table(["AGENT", "ADDRESS", "SPEAKS", "SKILLS"], remotes.iter().map(row)),
    };
    format!(
        "{remotes}\nCallers may ask for: the crew{}.",
        String::from_iter(exposed.iter().map(|name| format!(", {name}")))
    )
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let change = async || session.connect(Intent::Change).await;
    let directory = match command {
        Command::Add { card, name, proof, timeout } => return add(&card, name, &proof, timeout, session).await,
        Command::Remove { name } => change().await?.call(&Remove { name }).await?,
        Command::Expose { name } => change().await?.call(&Expose { name, exposed: true }).await?,
        Command::Hide { name } => change().await?.call(&Expose { name, exposed: false }).await?,
        Command::List => session.connect(Intent::Read).await?.call(&ShowDirectory {}).await?,
    };
    session.show(&directory, describe)
}
