//! Calls the `healthUrl` of an agent that has gone silent, to tell a dead process from a broken reporting path.
//!
//! The agent chooses that address. So only those on the operator's list are called, and no redirect is followed.

use std::time::Duration;

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    asp::{AspEvent, Source},
    status::{Probed, Show},
};
use futures_util::StreamExt;
use reqwest::{Url, redirect::Policy};

const PATIENCE: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 32;

/// The addresses that may be called: those with the origin of an entry, and a path under its path.
#[derive(Clone)]
pub struct Allowed(Vec<Url>);

impl std::str::FromStr for Allowed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |entry: &str| {
            let url = Url::parse(entry).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            url.ok_or_else(|| format!("{entry:?} is not an address such as http://agents.internal:8000/health"))
        };
        text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(read).collect::<Result<_, _>>().map(Self)
    }
}

impl Allowed {
    fn admit(&self, address: &str) -> Option<Url> {
        let url = Url::parse(address).ok().filter(|url| !url.path().contains('%'))?;
        let is_under =
            |entry: &Url| format!("{}/", url.path()).starts_with(&format!("{}/", entry.path().trim_end_matches('/')));
        self.0.iter().any(|entry| entry.origin() == url.origin() && is_under(entry)).then_some(url)
    }
}

async fn probe(body: &[u8], client: &Client, http: &reqwest::Client, allowed: &Allowed) -> Option<()> {
    let event: AspEvent = serde_json::from_slice(body).ok()?;
    if event.source != Some(Source::Server)
        || event.text("to") != Some("unreachable")
        || event.text("from") == Some("unreachable")
    {
        return None;
    }
    let agent = client.call(&Show { agent_id: event.agent_id }).await.ok()?.agent;
    let response = http.get(allowed.admit(&agent.health_url?)?).send().await;
    let answered = response.is_ok_and(|response| response.status().is_success());
    client.call(&Probed { agent_id: agent.agent_id, answered }).await.ok().map(drop)
}

/// Runs until it is dropped.
pub async fn watch(client: Client, allowed: Allowed) -> Result<(), Refusal> {
    let http = reqwest::Client::builder().redirect(Policy::none()).no_proxy().timeout(PATIENCE).build();
    let (http, client, allowed) =
        (&http.map_err(|error| Code::Unavailable.because(error.to_string()))?, &client, &allowed);
    let events = client.listen_to_status().await?;
    events
        .for_each_concurrent(AT_ONCE, |message| async move { _ = probe(&message.payload, client, http, allowed).await })
        .await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_origin_and_path_is_admitted() {
        let allowed: Allowed = "http://agents.example:8000/health, https://all.example".parse().unwrap();
        for (address, is_admitted) in [
            ("http://AGENTS.example:8000/health/a?x", true),
            ("https://all.example/any", true),
            ("http://agents.example:8000/healthy", false),
            ("http://agents.example:8000/health/../admin", false),
            ("http://agents.example:8000/health/..%2fadmin", false),
            ("http://agents.example:8001/health", false),
            ("http://agents.example:8000@other.example/health", false),
            ("http://all.example/", false),
        ] {
            assert_eq!(allowed.admit(address).is_some(), is_admitted, "{address}");
        }
    }
}
