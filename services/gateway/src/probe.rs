//! Calls the `healthUrl` of an agent that has gone silent, to tell a dead process from one that only fails to report.
//!
//! The agent chooses that URL. So only those on the operator's allowlist are called, and no redirect is followed.

use std::time::Duration;

use crewbus_http::UrlAllowlist;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    asp::{AspEvent, Source},
    status::{ReportProbe, Show},
};
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use reqwest::redirect::Policy;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CONCURRENT_PROBES: usize = 32;

/// Probes each agent of the client's workspace that becomes unreachable, until the future is dropped.
pub fn probe_silent_agents(client: Client, allowlist: UrlAllowlist) -> BoxFuture<'static, Result<(), Refusal>> {
    async move {
        let http = reqwest::Client::builder().redirect(Policy::none()).no_proxy().timeout(PROBE_TIMEOUT).build();
        let http = http.map_err(|error| Code::Unavailable.because(error.to_string()))?;
        let messages = client.subscribe_to_status().await?;

        let prober = Prober { client, http, allowlist };
        messages.for_each_concurrent(MAX_CONCURRENT_PROBES, |message| prober.handle_event(message.payload)).await;
        Ok(())
    }
    .boxed()
}

struct Prober {
    client: Client,
    http: reqwest::Client,
    allowlist: UrlAllowlist,
}

impl Prober {
    async fn handle_event(&self, body: bytes::Bytes) {
        if let Ok(event) = serde_json::from_slice::<AspEvent>(&body)
            && has_become_unreachable(&event)
            && let Err(refusal) = self.probe(event.agent_id).await
        {
            tracing::debug!("a silent agent's probe was not made or not recorded: {refusal}");
        }
    }

    /// Does nothing unless the agent has a health URL that is on the allowlist.
    async fn probe(&self, agent_id: String) -> Result<(), Refusal> {
        let agent = self.client.call(&Show { agent_id }).await?.agent;
        let Some(url) = agent.health_url.and_then(|url| self.allowlist.parse_if_allowed(&url)) else { return Ok(()) };

        let response = self.http.get(url).send().await;
        let answered = response.is_ok_and(|response| response.status().is_success());
        self.client.call(&ReportProbe { agent_id: agent.agent_id, answered }).await?;
        Ok(())
    }
}

/// Whether this is the `status` service's own report that an agent has just stopped answering.
fn has_become_unreachable(event: &AspEvent) -> bool {
    event.source == Some(Source::Server)
        && event.string_field("to") == Some("unreachable")
        && event.string_field("from") != Some("unreachable")
}
