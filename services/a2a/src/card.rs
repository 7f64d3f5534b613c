//! Reading a remote agent's card, of any version. Only what the bus needs is required of it.

use crewbus_protocol::{
    Name, Refusal,
    a2a::{Dialect, RemoteAgent},
    address::Address,
    sanitize_line, shorten,
};
use serde_json::Value;

/// Where a server keeps its card, and where it did before 0.3.
pub const PATHS: [&str; 2] = [".well-known/agent-card.json", ".well-known/agent.json"];
const NAME_CHARS: usize = 40;

pub struct Card {
    pub remote: RemoteAgent,
    pub warnings: Vec<String>,
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn dialect(binding: &Value, version: &Value) -> Option<Dialect> {
    let is_rest = match binding.as_str().unwrap_or("JSONRPC").to_uppercase().as_str() {
        "JSONRPC" => false,
        "HTTP+JSON" | "REST" => true,
        _ => return None,
    };
    match version.as_str().unwrap_or("0").split('.').next()? {
        "0" => Some(if is_rest { Dialect::OldRest } else { Dialect::OldJsonRpc }),
        "1" => Some(if is_rest { Dialect::Rest } else { Dialect::JsonRpc }),
        _ => None,
    }
}

/// The first interface that we speak, with what the card says of it.
fn interface(card: &Value) -> Option<(Dialect, &Value)> {
    let version = &card["protocolVersion"];
    let new = items(&card["supportedInterfaces"]).map(|one| (one, &one["protocolBinding"], &one["protocolVersion"]));
    let old = items(&card["additionalInterfaces"]).map(|one| (one, &one["transport"], version));
    let all = new.chain([(card, &card["preferredTransport"], version)]).chain(old);
    all.filter(|(one, ..)| one["url"].is_string())
        .find_map(|(one, binding, version)| Some((dialect(binding, version)?, one)))
}

fn key_header(card: &Value) -> Option<String> {
    let mut schemes = card["securitySchemes"].as_object()?.values();
    schemes.find_map(|scheme| {
        let key = scheme.get("apiKeySecurityScheme").unwrap_or(scheme);
        key["name"].as_str().filter(|_| key["location"] == "header" || key["in"] == "header").map(str::to_owned)
    })
}

/// `Currency Conversion Agent` becomes `currency-conversion-agent`.
pub fn name_from(title: &str) -> Result<Name, Refusal> {
    let words: Vec<_> = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let slug: String = words.join("-").to_lowercase().chars().take(NAME_CHARS).collect();
    slug.parse().map_err(|_| Refusal::invalid("name", "none can be made from the card's; give one with --name"))
}

pub fn read(card: &Value, name: Option<Name>, timeout_ms: u64) -> Result<Card, Refusal> {
    let title =
        card["name"].as_str().ok_or_else(|| Refusal::invalid("name", "an agent card has one, and this has none"))?;
    let (dialect, interface) = interface(card).ok_or_else(|| {
        Refusal::invalid("supportedInterfaces", "the card has no address for JSONRPC or HTTP+JSON, in version 1 or 0.3")
    })?;
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let version = text(&card["protocolVersion"]).filter(|_| dialect.is_old());
    let mut warnings = Vec::new();
    if dialect.is_old() && version.is_none_or(|version| version.starts_with("0.1")) {
        warnings.push("the card names no version of A2A from 0.2 on, so the agent is spoken to in 0.3".to_owned());
    }
    let remote = RemoteAgent {
        name: name.map_or_else(|| name_from(title), Ok)?,
        address: Address {
            url: text(&interface["url"]).unwrap_or_default(),
            credential: None,
            auth_header: key_header(card),
        },
        dialect,
        tenant: text(&interface["tenant"]),
        streams: card["capabilities"]["streaming"] == true,
        title: shorten(&sanitize_line(title), 100),
        version: shorten(&sanitize_line(text(&card["version"]).unwrap_or_default()), 40),
        skills: items(&card["skills"]).filter_map(|skill| text(&skill["id"])).collect(),
        timeout_ms,
    };
    remote.address.check()?;
    Ok(Card { remote, warnings })
}

pub fn wants_credential(card: &Value) -> bool {
    let lists = [&card["security"], &card["securityRequirements"], &card["authentication"]["schemes"]];
    lists.into_iter().flat_map(items).next().is_some()
}
