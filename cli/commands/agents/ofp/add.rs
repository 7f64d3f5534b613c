//! `crewbus ofp add`: registers an agent outside the crew that speaks the Open Floor Protocol.

use std::time::Duration;

use anyhow::{Result, anyhow};
use crewbus_local::time::parse_duration;
use crewbus_nats::Client;
use crewbus_protocol::{Capability, Name, address::Address, ofp::ExternalAgent, shorten};
use serde_json::{Value, json};

use crate::{
    commands::agents::external_agent::{self, CredentialArgs},
    output::sanitize_line,
    session::Session,
};

/// The limit on each text that we keep from the agent's manifest.
const MAX_MANIFEST_TEXT_CHARS: usize = 200;
const MAX_CAPABILITIES: usize = 100;

#[derive(clap::Args)]
pub struct AddArgs {
    /// The agent's name in the crew
    name: Name,
    /// The URL at which the agent takes messages (its serviceUrl)
    url: String,
    /// The URI that identifies the agent (its speakerUri) [default: the agent is asked for it]
    #[arg(long, value_name = "URI")]
    speaker_uri: Option<String>,
    #[command(flatten)]
    credential: CredentialArgs,
    /// How long it may take to answer one message
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1m")]
    timeout: Duration,
}

pub async fn run(args: AddArgs, client: &Client, session: &Session) -> Result<()> {
    let address = args.credential.address(args.url)?;
    let manifest = match args.speaker_uri {
        Some(uri) => json!({ "identification": { "speakerUri": uri } }),
        None => fetch_manifest(&address).await?,
    };

    let identification = |key: &str| manifest["identification"][key].as_str().unwrap_or_default();
    let agent = ExternalAgent {
        name: args.name,
        address,
        speaker_uri: identification("speakerUri").to_owned(),
        organization: shorten(identification("organization"), MAX_MANIFEST_TEXT_CHARS),
        conversational_name: shorten(identification("conversationalName"), MAX_MANIFEST_TEXT_CHARS),
        synopsis: shorten(identification("synopsis"), MAX_MANIFEST_TEXT_CHARS),
        timeout_ms: external_agent::timeout_ms(args.timeout),
    };
    external_agent::register(client, &agent.name, &agent, capabilities_in(&manifest)).await?;

    session.show(&json!({ "agent": agent }), |_| {
        let name = &agent.name;
        format!("{name} is {}. Talk to it with `crewbus ofp start {name}`.", sanitize_line(&agent.speaker_uri))
    })
}

/// Asks the agent for its manifest, in which it says who it is and what it can do.
async fn fetch_manifest(address: &Address) -> Result<Value> {
    let http = external_agent::http_client()?;
    crewbus_ofp::discover(&http, address).await.map_err(|error| {
        anyhow!("{} {error}; check the address, or add --speaker-uri to register it without calling it", address.url)
    })
}

/// Those of the manifest's key phrases that are valid as capabilities.
fn capabilities_in(manifest: &Value) -> Vec<String> {
    let Some(entries) = manifest["capabilities"].as_array() else { return Vec::new() };
    let phrases = entries.iter().filter_map(|entry| entry["keyphrases"].as_array()).flatten().filter_map(Value::as_str);
    let valid = phrases.filter(|phrase| phrase.parse::<Capability>().is_ok());
    valid.take(MAX_CAPABILITIES).map(str::to_owned).collect()
}
