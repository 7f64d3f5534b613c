//! Builds the cards that the gateway publishes: one for the whole crew, and one for each exposed agent.

use std::{collections::BTreeSet, time::Duration};

use axum::http::HeaderMap;
use crewbus_http::incoming::PublicUrl;
use crewbus_nats::{Client, ServiceConnections};
use crewbus_protocol::{
    Code, Name, Refusal, ServiceName, Workspace,
    a2a::{List, ShowDirectory},
    registry::{DefinitionReply, ShowDefinition},
};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::settings::Setting;

const CREW_DESCRIPTION: &str = "A crew of agents on one project. Say what you want done. It is completed only when \
                                someone who did not do it has verified it.";
const BINDINGS: [&str; 2] = ["JSONRPC", "HTTP+JSON"];
/// Anyone may ask for the public card, so the `registry` service is asked for its agents at most this often.
const PUBLIC_CACHE_TTL: Duration = Duration::from_secs(1);

/// Which versions of A2A a card's fields are for.
#[derive(Clone, Copy, PartialEq)]
pub enum CardFormat {
    /// Only the fields of 1.0.
    Current,
    /// The fields of 0.3 as well.
    WithOldFields,
}

/// Builds cards from the `a2a` service's directory and the `registry` service's definitions.
pub struct AgentCards {
    connections: ServiceConnections,
    /// The workspace whose card needs no token.
    public_workspace: Workspace,
    public_url: PublicUrl,
    supports_push: bool,
    /// It is locked while it is refreshed, so that simultaneous requests share one reading.
    public_cache: Mutex<Option<CachedAgents>>,
}

struct CachedAgents {
    read_at: Instant,
    agents: Vec<ExposedAgent>,
}

/// What the cards say about an exposed agent.
struct ExposedAgent {
    name: Name,
    description: String,
    capabilities: Vec<String>,
}

/// The fields that differ between the crew's card and an agent's.
struct CardContent<'a> {
    name: &'a str,
    description: &'a str,
    url: String,
    skills: Vec<Value>,
}

impl AgentCards {
    pub fn new(
        connections: ServiceConnections,
        public_workspace: Workspace,
        public_url: PublicUrl,
        settings: &Setting,
    ) -> Self {
        let supports_push = !settings.allowed.is_empty();
        Self { connections, public_workspace, public_url, supports_push, public_cache: Mutex::default() }
    }

    /// The crew's card, for a request that has no token.
    pub async fn public_card(&self, headers: &HeaderMap, format: CardFormat) -> Result<Value, Refusal> {
        let mut cache = self.public_cache.lock().await;
        let cached = match cache.take() {
            Some(cached) if cached.read_at.elapsed() < PUBLIC_CACHE_TTL => cached,
            _ => CachedAgents { read_at: Instant::now(), agents: self.exposed_agents(&self.public_workspace).await? },
        };
        let cached = cache.insert(cached);

        let content = crew_content(&cached.agents, self.base_url(headers));
        Ok(self.render(&content, format))
    }

    /// The card of `agent` or, with `None`, of the crew, in the workspace of the caller's token.
    pub async fn card_for_caller(
        &self,
        client: &Client,
        agent: Option<&Name>,
        headers: &HeaderMap,
        format: CardFormat,
    ) -> Result<Value, Refusal> {
        // The card is read with the service's own rights, so this call first proves that the token is still valid.
        client.call(&List { page_size: Some(1), ..List::default() }).await?;

        let agents = self.exposed_agents(client.workspace()).await?;
        let base_url = self.base_url(headers);
        let content = match agent {
            Some(name) => agent_content(&agents, name, &base_url)?,
            None => crew_content(&agents, base_url),
        };
        Ok(self.render(&content, format))
    }

    fn base_url(&self, headers: &HeaderMap) -> String {
        format!("{}/a2a", self.public_url.for_request(headers))
    }

    /// The exposed agents that are allowed to work.
    async fn exposed_agents(&self, workspace: &Workspace) -> Result<Vec<ExposedAgent>, Refusal> {
        let connected = self.connections.service_client(workspace, ServiceName::A2a).await;
        let client = connected.map_err(|error| Code::Unavailable.because(error.to_string()))?;

        let names = client.call(&ShowDirectory {}).await?.exposed;
        let requests: Vec<_> = names.into_iter().map(|name| ShowDefinition { name, revision: None }).collect();
        let definitions = try_join_all(requests.iter().map(|request| client.call(request))).await?;

        let working = definitions.into_iter().filter(|definition| definition.agent.liveness.may_work());
        Ok(working.map(ExposedAgent::from_definition).collect())
    }

    fn render(&self, content: &CardContent, format: CardFormat) -> Value {
        let mut interfaces = Vec::new();
        for version in ["1.0", "0.3"] {
            for binding in BINDINGS {
                interfaces.push(json!({ "url": content.url, "protocolBinding": binding, "protocolVersion": version }));
            }
        }

        let mut card = json!({
            "name": content.name,
            "description": content.description,
            "version": env!("CARGO_PKG_VERSION"),
            "skills": content.skills,
            "supportedInterfaces": interfaces,
            "capabilities": { "streaming": true, "pushNotifications": self.supports_push, "extendedAgentCard": true },
            "defaultInputModes": ["text/plain", "application/json"],
            "defaultOutputModes": ["text/plain", "application/json"],
            "securitySchemes": { "token": { "httpAuthSecurityScheme": { "scheme": "Bearer" } } },
            "securityRequirements": [{ "schemes": { "token": { "list": [] } } }],
        });
        if format == CardFormat::WithOldFields {
            add_old_fields(&mut card, &content.url);
        }
        card
    }
}

impl ExposedAgent {
    fn from_definition(reply: DefinitionReply) -> Self {
        let definition = reply.revision.definition;
        let name = reply.agent.agent_id;

        let mut capabilities: BTreeSet<_> = definition.capabilities.iter().map(ToString::to_string).collect();
        capabilities.extend(reply.agent.capabilities);
        let description = definition.description.unwrap_or_else(|| format!("{name}, of a crew of agents."));
        Self { name, description, capabilities: capabilities.into_iter().collect() }
    }
}

/// The crew's card has a skill for each exposed agent.
fn crew_content(agents: &[ExposedAgent], base_url: String) -> CardContent<'static> {
    let mut skills = vec![any_task_skill(CREW_DESCRIPTION)];
    for ExposedAgent { name, description, capabilities } in agents {
        let description = format!("{description} To ask for it by name, use {base_url}/agents/{name}.");
        skills.push(skill(name.as_str(), &description, capabilities));
    }
    CardContent { name: "crewbus", description: CREW_DESCRIPTION, url: base_url, skills }
}

/// An agent's card has a skill for each of its capabilities.
fn agent_content<'a>(agents: &'a [ExposedAgent], name: &Name, base_url: &str) -> Result<CardContent<'a>, Refusal> {
    let Some(agent) = agents.iter().find(|agent| agent.name == *name) else {
        return Err(Code::UnknownAgent.because(format!("there is no agent {name} here")));
    };

    let description = &agent.description;
    let mut skills: Vec<_> = agent.capabilities.iter().map(|capability| skill(capability, description, &[])).collect();
    if skills.is_empty() {
        skills.push(any_task_skill(description));
    }
    Ok(CardContent { name: agent.name.as_str(), description, url: format!("{base_url}/agents/{name}"), skills })
}

fn any_task_skill(description: &str) -> Value {
    skill("any-task", description, &[])
}

/// A skill that is given no tags has its id as its one tag.
fn skill(id: &str, description: &str, tags: &[String]) -> Value {
    let tags = if tags.is_empty() { json!([id]) } else { json!(tags) };
    json!({ "id": id, "name": id, "description": description, "tags": tags })
}

fn add_old_fields(card: &mut Value, url: &str) {
    card["url"] = json!(url);
    card["protocolVersion"] = json!("0.3.0");
    card["preferredTransport"] = json!("JSONRPC");
    card["additionalInterfaces"] = BINDINGS.map(|binding| json!({ "url": url, "transport": binding })).into();
    card["security"] = json!([{ "token": [] }]);
    card["supportsAuthenticatedExtendedCard"] = json!(true);

    let token_scheme = &mut card["securitySchemes"]["token"];
    token_scheme["type"] = json!("http");
    token_scheme["scheme"] = json!("bearer");
}
