//! `crewbus agent quarantine`, `release`, `history` and `dismiss`.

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
    session::Session,
};

/// Lease and delegation confirm within a second, unless one of them is down.
const ENFORCED_WITHIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// A name, or an ASP id
    name: String,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

/// `None` for an ASP id that is none of the crew's names.
async fn registered(id: &str, client: &Client) -> Result<Option<registry::Agent>, Refusal> {
    let Ok(name) = id.parse::<Name>() else { return Ok(None) };
    match client.call(&registry::Show { name }).await {
        Err(refusal) if refusal.code == Code::UnknownAgent => Ok(None),
        reply => Ok(Some(reply?.agent)),
    }
}

pub async fn set(Args { name, reason }: Args, to: Governance, client: &Client, session: &Session) -> Result<()> {
    client.call(&SetGovernance { agent_id: name.clone(), to, reason }).await?;
    let agent = registered(&name, client).await?;
    let wait = if agent.is_some() { ENFORCED_WITHIN } else { Duration::ZERO };
    let snapshot = client.wait(&Show { agent_id: name.clone() }, wait).await?.agent;
    let outcome = match (to, snapshot.quarantine_enforced, &agent) {
        (Governance::Quarantined, true, _) => {
            "is quarantined. Its tasks and leases are revoked, and end with their countdowns"
        }
        (Governance::Quarantined, false, None) => {
            "is quarantined. It is none of the crew's names, so its own runtime must enforce that"
        }
        (Governance::Quarantined, false, Some(_)) => {
            let message = format!(
                "{name} is quarantined, but lease or delegation has yet to confirm it; `crewbus doctor` looks for the cause"
            );
            return Err(Code::Unavailable.because(message).into());
        }
        _ => "is back to normal",
    };
    let governance = snapshot.governance.clone();
    let agent = agent.map_or_else(
        || json!({ "agent_id": name, "governance": snapshot.governance }),
        |agent| json!(registry::Agent { governance, ..agent }),
    );
    session.show(&json!({ "agent": agent, "enforced": snapshot.quarantine_enforced }), |_| {
        format!("{} {outcome}.", sanitize_line(&name))
    })
}

pub async fn history(name: String, client: &Client, session: &Session) -> Result<()> {
    let history = match client.call(&Show { agent_id: name.clone() }).await {
        Err(_) if registered(&name, client).await?.is_some() => Vec::new(),
        reply => reply?.agent.governance_history,
    };
    let row = |one: &GovernanceChange| {
        [ago(one.ts), one.to.clone(), one.by.to_string(), one.source.to_string(), optional(one.reason.as_ref())]
    };
    session.show(&json!({ "history": history }), |_| match &history[..] {
        [] => format!("Nobody has changed the governance of {}.", sanitize_line(&name)),
        all => table(["WHEN", "STATE", "SET BY", "AS", "REASON"], all.iter().map(row)),
    })
}

pub async fn dismiss(name: &str, client: &Client, session: &Session) -> Result<()> {
    let agent = client.call(&Show { agent_id: name.to_owned() }).await?.agent;
    if agent.is_present() {
        return Err(
            Refusal::invalid("name", format!("{name} is {}; pause or quarantine it instead", agent.lifecycle)).into()
        );
    }
    let (now, fields) =
        (chrono::Utc::now(), json!({ "dimension": "lifecycle", "from": agent.lifecycle, "to": "offline" }));
    let event = AspEvent::new(
        EventType::StateChange,
        name,
        uuid::Uuid::new_v4().to_string(),
        now.timestamp_millis() as u64,
        now,
        fields,
    );
    if agent.monitored {
        client
            .call(&AspEvent { source: Some(Source::Supervisor), reason: Some("dismissed".to_owned()), ..event })
            .await?;
    }
    session
        .show(&json!({ "agent_id": name, "lifecycle": "offline" }), |_| format!("{} is offline.", sanitize_line(name)))
}
