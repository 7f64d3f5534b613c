//! Calls the `healthUrl` of an agent that has gone silent, to tell a dead process from a broken reporting path.
//!
//! The agent chooses that address. So only those on the operator's list are called, and no redirect is followed.

use std::time::Duration;

use crewbus_http::UrlAllowlist;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    asp::{AspEvent, Source},
    status::{ReportProbe, Show},
};
use futures_util::StreamExt;
use reqwest::redirect::Policy;

const PATIENCE: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 32;

async fn probe(body: &[u8], client: &Client, http: &reqwest::Client, allowed: &UrlAllowlist) -> Option<()> {
    let event: AspEvent = serde_json::from_slice(body).ok()?;
    if event.source != Some(Source::Server)
        || event.string_field("to") != Some("unreachable")
        || event.string_field("from") == Some("unreachable")
    {
        return None;
    }
    let agent = client.call(&Show { agent_id: event.agent_id }).await.ok()?.agent;
    let response = http.get(allowed.parse_if_allowed(&agent.health_url?)?).send().await;
    let answered = response.is_ok_and(|response| response.status().is_success());
    client.call(&ReportProbe { agent_id: agent.agent_id, answered }).await.ok().map(drop)
}

/// Runs until it is dropped.
pub async fn watch(client: Client, allowed: UrlAllowlist) -> Result<(), Refusal> {
    let http = reqwest::Client::builder().redirect(Policy::none()).no_proxy().timeout(PATIENCE).build();
    let (http, client, allowed) =
        (&http.map_err(|error| Code::Unavailable.because(error.to_string()))?, &client, &allowed);
    let events = client.subscribe_to_status().await?;
    events
        .for_each_concurrent(AT_ONCE, |message| async move { _ = probe(&message.payload, client, http, allowed).await })
        .await;
    Ok(())
}
