//! A caller that reports its status to crewbus in ASP events, over HTTP or over NATS.

use anyhow::{Result, ensure};
use chrono::Utc;
use crewbus_bench::measure::Caller;
use crewbus_nats::Client;
use crewbus_protocol::{
    asp::{AspEvent, EventType},
    token::Token,
};
use serde_json::{Value, json};

use super::bus::Bus;

#[derive(Clone, Copy)]
pub enum Transport {
    Http,
    Nats,
}

/// What a reporter's heartbeats say.
#[derive(Clone, Copy, PartialEq)]
pub enum Heartbeats {
    /// Each says the same as the last, so crewbus stores none of them.
    Unchanging,
    /// Each changes the agent's lifecycle, so crewbus stores them all.
    Changing,
}

enum Connection {
    Http { client: reqwest::Client, url: String },
    Nats(Client),
}

/// An agent whose one operation is to send a heartbeat.
pub struct Reporter {
    pub token: Token,
    connection: Connection,
    heartbeats: Heartbeats,
    last_seq: u64,
}

pub fn http_client() -> Result<reqwest::Client> {
    #[allow(deprecated, reason = "the HTTP client wants a provider, and no TLS is used")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails on every call but the first, because a provider is then installed already.
    _ = provider.install_default();
    Ok(reqwest::Client::builder().no_proxy().build()?)
}

impl Reporter {
    /// Connects, and sends the agent's `register` event.
    pub async fn register(bus: &Bus, token: Token, transport: Transport, heartbeats: Heartbeats) -> Result<Self> {
        let connection = match transport {
            Transport::Http => Connection::Http { client: http_client()?, url: format!("{}/v1/events", bus.http_url) },
            Transport::Nats => Connection::Nats(bus.connect(&token).await?),
        };
        let mut reporter = Self { token, connection, heartbeats, last_seq: 0 };
        reporter.send(EventType::Register, json!({ "heartbeatIntervalSec": 300 })).await?;
        Ok(reporter)
    }

    async fn send(&mut self, event_type: EventType, fields: Value) -> Result<()> {
        self.last_seq += 1;
        let event_id = self.last_seq.to_string();
        let event = AspEvent::new(event_type, self.token.name.as_str(), event_id, self.last_seq, Utc::now(), fields);

        let is_applied = match &self.connection {
            Connection::Nats(client) => client.call(&event).await?.applied,
            Connection::Http { client, url } => {
                let request = client.post(url).bearer_auth(self.token.reveal()).body(serde_json::to_vec(&event)?);
                request.send().await?.text().await?.contains(r#""applied":true"#)
            }
        };
        ensure!(is_applied, "an event was not applied");
        Ok(())
    }
}

impl Caller for Reporter {
    async fn run_once(&mut self) -> Result<()> {
        let is_idle = self.heartbeats == Heartbeats::Changing && self.last_seq.is_multiple_of(2);
        let lifecycle = if is_idle { "idle" } else { "busy" };
        self.send(EventType::Heartbeat, json!({ "lifecycle": lifecycle })).await
    }
}
