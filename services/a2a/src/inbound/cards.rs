//! The crew's card and those of its exposed agents, made from the registry.

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal,
    a2a::ShowDirectory,
    registry::{DefinitionReply, ShowDefinition},
};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

const CREW: &str = "A crew of agents on one project. Say what you want done. It is completed only when someone who did \
                    not do it has verified it.";

/// What a card says of one agent.
#[derive(Clone)]
pub struct Exposed {
    name: Name,
    description: String,
    capabilities: Vec<String>,
}

pub async fn exposed(own: &Client) -> Result<Vec<Exposed>, Refusal> {
    let names = own.call(&ShowDirectory {}).await?.exposed;
    let all =
        try_join_all(names.into_iter().map(async |name| own.call(&ShowDefinition { name, revision: None }).await));
    let working = all.await?.into_iter().filter(|defined| defined.agent.liveness.may_work());
    let described = working.map(|DefinitionReply { agent, revision, .. }| {
        let defined = revision.definition.capabilities.iter().map(ToString::to_string);
        let capabilities = std::collections::BTreeSet::from_iter(defined.chain(agent.capabilities));
        let description =
            revision.definition.description.unwrap_or_else(|| format!("{}, of a crew of agents.", agent.agent_id));
        Exposed { name: agent.agent_id, description, capabilities: capabilities.into_iter().collect() }
    });
    Ok(described.collect())
}

fn skill(id: &str, description: &str, tags: &[String]) -> Value {
    let tags = if tags.is_empty() { json!([id]) } else { json!(tags) };
    json!({ "id": id, "name": id, "description": description, "tags": tags })
}

/// For `agent`, or with none for the crew. `base` is the address of `/a2a`. A client that has not said that it speaks
/// 1.0 gets the fields of 0.3 as well.
pub fn card(all: &[Exposed], agent: Option<&Name>, base: &str, has_old: bool, pushes: bool) -> Result<Value, Refusal> {
    let (name, description, url, mut skills): (_, _, _, Vec<_>) = match agent {
        None => {
            let skills = all.iter().map(|one| {
                let description = format!("{} To ask for it by name, use {base}/agents/{}.", one.description, one.name);
                skill(one.name.as_str(), &description, &one.capabilities)
            });
            ("crewbus", CREW, base.to_owned(), skills.collect())
        }
        Some(name) => {
            let one = all.iter().find(|one| one.name == *name);
            let one = one.ok_or_else(|| Code::UnknownAgent.because(format!("there is no agent {name} here")))?;
            let skills = one.capabilities.iter().map(|id| skill(id, &one.description, &[]));
            (name.as_str(), one.description.as_str(), format!("{base}/agents/{name}"), skills.collect())
        }
    };
    if agent.is_none() || skills.is_empty() {
        skills.insert(0, skill("any-task", description, &[]));
    }
    let bindings = ["JSONRPC", "HTTP+JSON"];
    let interfaces = ["1.0", "0.3"].map(|version| {
        bindings.map(|binding| json!({ "url": url, "protocolBinding": binding, "protocolVersion": version }))
    });
    let mut card = json!({
        "name": name, "description": description, "version": env!("CARGO_PKG_VERSION"), "skills": skills,
        "supportedInterfaces": interfaces.concat(),
        "capabilities": { "streaming": true, "pushNotifications": pushes, "extendedAgentCard": true },
        "defaultInputModes": ["text/plain", "application/json"], "defaultOutputModes": ["text/plain", "application/json"],
        "securitySchemes": { "token": { "httpAuthSecurityScheme": { "scheme": "Bearer" } } },
        "securityRequirements": [{ "schemes": { "token": { "list": [] } } }],
    });
    if has_old {
        (card["url"], card["protocolVersion"], card["preferredTransport"]) =
            (json!(url), json!("0.3.0"), json!("JSONRPC"));
        card["additionalInterfaces"] = bindings.map(|binding| json!({ "url": url, "transport": binding })).into();
        (card["security"], card["supportsAuthenticatedExtendedCard"]) = (json!([{ "token": [] }]), json!(true));
        let scheme = &mut card["securitySchemes"]["token"];
        (scheme["type"], scheme["scheme"]) = (json!("http"), json!("bearer"));
    }
    Ok(card)
}
