//! `crewbus a2a`: connects the crew to agents that speak the Agent2Agent protocol.
//!
//! An A2A agent describes itself in a JSON document, its *card*.

use std::{path::Path, time::Duration};

use anyhow::{Result, anyhow};
use crewbus_a2a::card::{self, Card};
use crewbus_http::outgoing::{self, OutgoingClient, OutgoingError};
use crewbus_local::{input::read_message, time::parse_duration};
use crewbus_nats::Client;
use crewbus_protocol::{
    Capability, Name, Refusal,
    a2a::{Directory, Expose, RemoteAgent, Remove, ShowDirectory},
    address::Address,
    limits,
};
use crewbus_views::text::joined;
use reqwest::{Method, StatusCode, Url};
use serde_json::{Value, json};

use super::external_agent::{self, CredentialArgs};
use crate::{
    output::{sanitize_line, table, warn},
    session::{Intent, Session},
};

const CARD_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a remote agent from its agent card, so that tasks can be delegated to it
    Add(AddArgs),
    /// Stop using a remote agent
    Remove {
        /// The agent's name in the crew
        name: Name,
    },
    /// Publish a card for one of the crew's agents, so that A2A callers can ask for it by name
    Expose {
        /// The agent's name
        name: Name,
    },
    /// Stop publishing an agent's card
    Hide {
        /// The agent's name
        name: Name,
    },
    /// List the remote agents, and the crew's agents that have a card
    List,
}

#[derive(clap::Args)]
pub struct AddArgs {
    /// The agent's URL, its card's URL, or a file that holds the card. With a file, the agent is not called
    #[arg(value_name = "URL|FILE")]
    card: String,
    /// Its name in the crew [default: from the card]
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    credential: CredentialArgs,
    /// How long it may take to answer one message
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
    timeout: Duration,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let intent = if matches!(command, Command::List) { Intent::Read } else { Intent::Change };
    let client = session.connect(intent).await?;

    let directory = match command {
        Command::Add(args) => return add(args, &client, session).await,
        Command::Remove { name } => client.call(&Remove { name }).await?,
        Command::Expose { name } => client.call(&Expose { name, exposed: true }).await?,
        Command::Hide { name } => client.call(&Expose { name, exposed: false }).await?,
        Command::List => client.call(&ShowDirectory {}).await?,
    };
    session.show(&directory, describe_directory)
}

async fn add(args: AddArgs, client: &Client, session: &Session) -> Result<()> {
    let source = &args.card;
    let is_url = source.contains("://");
    let card_json = if is_url { fetch_card(source, &args.credential).await? } else { read_message(Path::new(source))? };
    let Card { mut remote, mut warnings } =
        card::read(&card_json, args.name.clone(), external_agent::timeout_ms(args.timeout))?;

    // A header from the command line takes precedence over the one that the card asks for.
    let given = args.credential.address(remote.address.url)?;
    remote.address = Address { auth_header: given.auth_header.or(remote.address.auth_header), ..given };
    if is_url {
        refuse_credential_for_other_origin(source, &remote.address)?;
    }

    let directory = client.call(&ShowDirectory {}).await?;
    if args.name.is_none() {
        refuse_name_of_other_agent(&remote, &directory)?;
    }
    if card::wants_credential(&card_json) && remote.address.credential.is_none() {
        let warning = "the card asks for a credential; store one with `crewbus credential set`, and add --credential";
        warnings.push(warning.to_owned());
    }

    let capabilities = remote.skills.iter().filter(|skill| skill.parse::<Capability>().is_ok()).cloned().collect();
    external_agent::register(client, &remote.name, &remote, capabilities).await?;

    for warning in &warnings {
        warn(warning);
    }
    session.show(&json!({ "agent": remote, "warnings": warnings }), |_| {
        let name = &remote.name;
        let url = sanitize_line(&remote.address.url);
        format!("{name} is the agent at {url}. Give it work with `crewbus task add TITLE --to {name}`.")
    })
}

/// A card that was fetched may not direct the credential to a server that the user did not name.
fn refuse_credential_for_other_origin(card_url: &str, address: &Address) -> Result<(), Refusal> {
    let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
    if address.credential.is_some() && origin(card_url) != origin(&address.url) {
        let problem =
            format!("the card would send it to {}; if that is right, save the card and name the file", address.url);
        return Err(Refusal::invalid("--credential", problem));
    }
    Ok(())
}

/// A name that the card chose for itself may not replace a different agent.
fn refuse_name_of_other_agent(remote: &RemoteAgent, directory: &Directory) -> Result<(), Refusal> {
    for known in &directory.remotes {
        if known.name == remote.name && known.address.url != remote.address.url {
            let problem =
                format!("{} is already the agent at {}; choose another with --name", known.name, known.address.url);
            return Err(Refusal::invalid("name", problem));
        }
    }
    Ok(())
}

async fn fetch_card(url: &str, credential: &CredentialArgs) -> Result<Value> {
    let http = external_agent::http_client()?;
    let address = credential.address(url.to_owned())?;
    let card = fetch_first_card(&http, &address).await;
    card.map_err(|error| anyhow!("{url} {error}; check the address, or save the card and name the file"))
}

async fn fetch_first_card(http: &OutgoingClient, address: &Address) -> Result<Value, OutgoingError> {
    for url in possible_card_urls(&address.url) {
        let request = http.request(Method::GET, &url, address)?.header("A2A-Version", "1.0").timeout(CARD_TIMEOUT);
        let response = outgoing::send(request).await?;
        match response.status() {
            status if status.is_success() => return outgoing::read_json(response, limits::MAX_BODY_BYTES).await,
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {}
            status => return Err(OutgoingError::Refused(format!("its server says {status}"))),
        }
    }
    Err(OutgoingError::Refused(format!("it has no card at {}", card::PATHS[0])))
}

/// The well-known paths under `url`, unless it names a JSON file, and then `url` itself.
fn possible_card_urls(url: &str) -> Vec<String> {
    let mut urls = Vec::new();
    if !url.ends_with(".json") {
        urls.extend(card::PATHS.map(|path| format!("{}/{path}", url.trim_end_matches('/'))));
    }
    urls.push(url.to_owned());
    urls
}

fn describe_directory(Directory { remotes, exposed }: &Directory) -> String {
    let mut text = if remotes.is_empty() {
        "No remote agents; `crewbus a2a add URL` registers one.".to_owned()
    } else {
        let rows = remotes.iter().map(|remote| {
            [remote.name.to_string(), remote.address.url.clone(), remote.dialect.to_string(), joined(&remote.skills)]
        });
        table(["AGENT", "ADDRESS", "SPEAKS", "SKILLS"], rows)
    };

    text += "\nCallers may ask for: the crew";
    for name in exposed {
        text += &format!(", {name}");
    }
    text + "."
}
