//! Parses a remote agent's *card*, the JSON document in which an A2A agent describes itself.
//!
//! A card of any version is accepted, as long as it has the few fields that the bus needs.

use crewbus_protocol::{
    Name, Refusal,
    a2a::{Dialect, RemoteAgent},
    address::Address,
    sanitize_line, shorten,
};
use serde_json::Value;

/// Where a server publishes its card.
pub(crate) const CARD_PATH: &str = ".well-known/agent-card.json";
/// The paths at which to look for a server's card. The second was used before A2A 0.3.
pub const PATHS: [&str; 2] = [CARD_PATH, ".well-known/agent.json"];

const MAX_DERIVED_NAME_CHARS: usize = 40;
const MAX_TITLE_CHARS: usize = 100;
const MAX_VERSION_CHARS: usize = 40;

/// The remote agent that a card describes, with warnings for the person who registers it.
pub struct Card {
    pub remote: RemoteAgent,
    pub warnings: Vec<String>,
}

/// One of the ways to reach an agent that its card lists.
struct Interface<'a> {
    dialect: Dialect,
    /// The part of the card that has its `url` and its `tenant`.
    entry: &'a Value,
}

/// Parses a card. If no `name` is given for the agent, one is derived from the card's.
pub fn read(card: &Value, name: Option<Name>, timeout_ms: u64) -> Result<Card, Refusal> {
    let Some(title) = card["name"].as_str() else {
        return Err(Refusal::invalid("name", "an agent card must have a name, and this has none"));
    };
    let Some(Interface { dialect, entry }) = first_usable_interface(card) else {
        let problem = "the card has no address for JSONRPC or HTTP+JSON, in version 1 or 0.3";
        return Err(Refusal::invalid("supportedInterfaces", problem));
    };

    let mut warnings = Vec::new();
    let protocol_version = non_empty_text(&card["protocolVersion"]);
    if dialect.is_old() && protocol_version.is_none_or(|version| version.starts_with("0.1")) {
        warnings.push("the card does not name A2A 0.2 or later, so crewbus will speak 0.3 to the agent".to_owned());
    }

    let name = match name {
        Some(name) => name,
        None => name_from_title(title)?,
    };
    let url = non_empty_text(&entry["url"]).unwrap_or_default();
    let agent_version = non_empty_text(&card["version"]).unwrap_or_default();
    let remote = RemoteAgent {
        name,
        address: Address { url, credential: None, auth_header: api_key_header(card) },
        dialect,
        tenant: non_empty_text(&entry["tenant"]),
        streams: card["capabilities"]["streaming"] == true,
        title: shorten(&sanitize_line(title), MAX_TITLE_CHARS),
        version: shorten(&sanitize_line(agent_version), MAX_VERSION_CHARS),
        skills: array_items(&card["skills"]).iter().filter_map(|skill| non_empty_text(&skill["id"])).collect(),
        timeout_ms,
    };
    remote.address.check()?;
    Ok(Card { remote, warnings })
}

/// Whether the card says that callers must authenticate. Each version of A2A lists that in a different field.
pub fn wants_credential(card: &Value) -> bool {
    let requirements = [&card["security"], &card["securityRequirements"], &card["authentication"]["schemes"]];
    requirements.into_iter().any(|list| !array_items(list).is_empty())
}

/// The first interface that has a URL and a dialect that the adapter speaks.
fn first_usable_interface(card: &Value) -> Option<Interface<'_>> {
    for entry in array_items(&card["supportedInterfaces"]) {
        if let Some(interface) = Interface::parse(entry, &entry["protocolBinding"], &entry["protocolVersion"]) {
            return Some(interface);
        }
    }

    // Before 1.0, a card has its main interface at the top level, and one version for all its interfaces.
    let version = &card["protocolVersion"];
    if let Some(interface) = Interface::parse(card, &card["preferredTransport"], version) {
        return Some(interface);
    }
    let additional = array_items(&card["additionalInterfaces"]);
    additional.iter().find_map(|entry| Interface::parse(entry, &entry["transport"], version))
}

impl<'a> Interface<'a> {
    /// A missing binding means JSON-RPC, and a missing version means one before 1.0.
    fn parse(entry: &'a Value, binding: &Value, version: &Value) -> Option<Self> {
        if !entry["url"].is_string() {
            return None;
        }

        let binding = binding.as_str().unwrap_or("JSONRPC").to_uppercase();
        let major_version = version.as_str().unwrap_or("0").split('.').next()?;
        let dialect = match (binding.as_str(), major_version) {
            ("JSONRPC", "0") => Dialect::OldJsonRpc,
            ("JSONRPC", "1") => Dialect::JsonRpc,
            ("HTTP+JSON" | "REST", "0") => Dialect::OldRest,
            ("HTTP+JSON" | "REST", "1") => Dialect::Rest,
            _ => return None,
        };
        Some(Self { dialect, entry })
    }
}

/// The header in which the agent expects an API key, if its card names one.
fn api_key_header(card: &Value) -> Option<String> {
    for scheme in card["securitySchemes"].as_object()?.values() {
        // Version 1.0 nests the scheme and says `location`, where 0.3 says `in`.
        let api_key = scheme.get("apiKeySecurityScheme").unwrap_or(scheme);
        let is_in_header = api_key["location"] == "header" || api_key["in"] == "header";
        if is_in_header && let Some(name) = api_key["name"].as_str() {
            return Some(name.to_owned());
        }
    }
    None
}

/// For example, `Currency Conversion Agent` becomes `currency-conversion-agent`.
fn name_from_title(title: &str) -> Result<Name, Refusal> {
    let words: Vec<_> = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name: String = words.join("-").to_lowercase().chars().take(MAX_DERIVED_NAME_CHARS).collect();
    name.parse().map_err(|_| Refusal::invalid("name", "the card's name cannot be used here; give one with --name"))
}

/// A value that is not an array has no items.
fn array_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn non_empty_text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}
