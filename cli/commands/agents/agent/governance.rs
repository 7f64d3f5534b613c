//! The subcommands of `crewbus agent` that go to the `status` service: `quarantine`, `release`, `history` and `dismiss`.
//!
//! They take any id under which an agent reports its status (an ASP id). That need not be the name of an agent in the
//! crew's registry.

use std::time::Duration;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal,
    asp::{AspEvent, EventType, Source},
    registry,
    status::{Governance, GovernanceChange, SetGovernance, Show},
};
use crewbus_views::text::ago;
use serde_json::json;

use crate::{
    output::{optional, sanitize_line, table},
    session::{Intent, Session},
};

/// How long to wait for the `lease` and `delegation` services to confirm a quarantine. They take under a second, unless
/// one of them is down.
const ENFORCEMENT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct GovernanceArgs {
    /// The agent's name, or the id under which it reports its status (its ASP id)
    name: String,
    /// The reason, which is recorded in the ledger
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

/// Returns `None` for an id that is not the name of one of the crew's agents.
async fn find_in_registry(id: &str, client: &Client) -> Result<Option<registry::Agent>, Refusal> {
    let Ok(name) = id.parse::<Name>() else { return Ok(None) };
    match client.call(&registry::Show { name }).await {
        Ok(reply) => Ok(Some(reply.agent)),
        Err(refusal) if refusal.code == Code::UnknownAgent => Ok(None),
        Err(refusal) => Err(refusal),
    }
}

pub async fn set(GovernanceArgs { name, reason }: GovernanceArgs, to: Governance, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Change).await?;
    client.call(&SetGovernance { agent_id: name.clone(), to, reason }).await?;

    // The bus can enforce a quarantine only on one of its own agents, so for any other there is nothing to wait for.
    let registered = find_in_registry(&name, &client).await?;
    let wait = if registered.is_some() { ENFORCEMENT_TIMEOUT } else { Duration::ZERO };
    let snapshot = client.wait(&Show { agent_id: name.clone() }, wait).await?.agent;

    let outcome = if to != Governance::Quarantined {
        "is back to normal"
    } else if snapshot.quarantine_enforced {
        "is quarantined. Its tasks and leases are revoked, and each ends when its TTL runs out"
    } else if registered.is_none() {
        "is quarantined. It is not one of the crew's agents, so its own runtime must enforce that"
    } else {
        let message = format!(
            "{name} is quarantined, but the lease or delegation service has yet to confirm it; `crewbus doctor` looks \
             for the cause"
        );
        return Err(Code::Unavailable.because(message).into());
    };

    let agent = match registered {
        Some(agent) => json!(registry::Agent { governance: snapshot.governance, ..agent }),
        None => json!({ "agent_id": name, "governance": snapshot.governance }),
    };
    let result = json!({ "agent": agent, "enforced": snapshot.quarantine_enforced });
    session.show(&result, |_| format!("{} {outcome}.", sanitize_line(&name)))
}

pub async fn history(name: &str, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let history = match client.call(&Show { agent_id: name.to_owned() }).await {
        Ok(reply) => reply.agent.governance_history,
        // The `status` service does not know an agent that is registered but has never reported.
        Err(_) if find_in_registry(name, &client).await?.is_some() => Vec::new(),
        Err(refusal) => return Err(refusal.into()),
    };
    session.show(&json!({ "history": history }), |_| describe_history(name, &history))
}

fn describe_history(name: &str, history: &[GovernanceChange]) -> String {
    if history.is_empty() {
        return format!("Nobody has changed the governance of {}.", sanitize_line(name));
    }
    let rows = history.iter().map(|change| {
        [
            ago(change.ts),
            change.to.clone(),
            change.by.to_string(),
            change.source.to_string(),
            optional(change.reason.as_ref()),
        ]
    });
    table(["WHEN", "STATE", "SET BY", "AS", "REASON"], rows)
}

pub async fn dismiss(name: &str, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Change).await?;
    let snapshot = client.call(&Show { agent_id: name.to_owned() }).await?.agent;
    if snapshot.is_present() {
        let problem = format!("{name} is {}; pause or quarantine it instead", snapshot.lifecycle);
        return Err(Refusal::invalid("name", problem).into());
    }
    if snapshot.monitored {
        client.call(&dismissal_event(name, &snapshot.lifecycle)).await?;
    }
    let result = json!({ "agent_id": name, "lifecycle": "offline" });
    session.show(&result, |_| format!("{} is offline.", sanitize_line(name)))
}

/// The event by which a supervisor reports that an agent has gone offline.
fn dismissal_event(agent_id: &str, lifecycle: &str) -> AspEvent {
    let now = chrono::Utc::now();
    let event_id = uuid::Uuid::new_v4().to_string();
    let sequence = now.timestamp_millis() as u64;
    let fields = json!({ "dimension": "lifecycle", "from": lifecycle, "to": "offline" });
    let event = AspEvent::new(EventType::StateChange, agent_id, event_id, sequence, now, fields);
    AspEvent { source: Some(Source::Supervisor), reason: Some("dismissed".to_owned()), ..event }
}
