//! ASP over HTTP: taking events in, and handing them on to observers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Role,
    asp::{AspEvent, EventType},
    token::Token,
};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    load::{Contender, Latencies, Plan, Work, latencies, quantile_ms, race},
    report::{Section, Verdict, number, table},
    systems::bus::Bus,
};

const CALLERS: usize = 64;
const OBSERVERS: [usize; 2] = [1, 100];
/// Between one event's reaching every observer and the next one's being sent.
const PAUSE: Duration = Duration::from_millis(5);

enum Way {
    Http(reqwest::Client, String),
    Nats(Client),
}

struct Reporter {
    token: Token,
    way: Way,
    seq: u64,
    /// Each heartbeat changes its lifecycle, and so is stored.
    is_changing: bool,
}

fn http() -> Result<reqwest::Client> {
    #[allow(deprecated, reason = "the HTTP client wants a provider, and no TLS is used")]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
    Ok(reqwest::Client::builder().no_proxy().build()?)
}

impl Reporter {
    async fn start(token: Token, way: Way, is_changing: bool) -> Result<Self> {
        let mut reporter = Self { token, way, seq: 0, is_changing };
        reporter.report(EventType::Register, json!({ "heartbeatIntervalSec": 300 })).await.map(|()| reporter)
    }

    async fn report(&mut self, event_type: EventType, fields: serde_json::Value) -> Result<()> {
        self.seq += 1;
        let event = AspEvent::new(
            event_type,
            self.token.name.as_str(),
            self.seq.to_string(),
            self.seq,
            chrono::Utc::now(),
            fields,
        );
        let is_applied = match &self.way {
            Way::Nats(client) => client.call(&event).await?.applied,
            Way::Http(client, url) => {
                let request = client.post(url).bearer_auth(self.token.reveal()).body(serde_json::to_vec(&event)?);
                request.send().await?.text().await?.contains(r#""applied":true"#)
            }
        };
        ensure!(is_applied, "an event was not applied");
        Ok(())
    }
}

impl Work for Reporter {
    async fn once(&mut self) -> Result<()> {
        let lifecycle = if self.is_changing && self.seq.is_multiple_of(2) { "idle" } else { "busy" };
        self.report(EventType::Heartbeat, json!({ "lifecycle": lifecycle })).await
    }
}

pub async fn ingest(plan: &Plan) -> Result<Section> {
    let (bus, mut contenders) = (Bus::up()?, Vec::new());
    let cases = [
        ("HTTP, heartbeats", true, false),
        ("HTTP, stored changes", true, true),
        ("NATS, heartbeats", false, false),
        ("NATS, stored changes", false, true),
    ];
    for (n, (name, is_http, is_changing)) in cases.into_iter().enumerate() {
        let mut reporters = Vec::new();
        for token in bus.tokens(&format!("agent{n}"), Role::Agent, CALLERS).await? {
            let way = match is_http {
                true => Way::Http(http()?, format!("{}/v1/events", bus.http_url)),
                false => Way::Nats(bus.connect(&token).await?),
            };
            reporters.push(Reporter::start(token, way, is_changing).await?);
        }
        contenders.push(Contender::new(name, bus.processes(), reporters));
    }
    Ok(Section::of_rates("ASP ingest, 64 agents", &race(plan, contenders).await?, Vec::new()))
}

/// From just before the POST of a stored change until each observer has read it.
async fn deliver(
    bus: &Bus,
    reporter: &mut Reporter,
    observers: usize,
    length: Duration,
    all: &mut Latencies,
) -> Result<()> {
    let (client, mut readers) = (http()?, JoinSet::new());
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    for _ in 0..observers {
        let request = client.get(format!("{}/v1/stream", bus.http_url)).bearer_auth(reporter.token.reveal());
        let (mut stream, arrived) = (request.send().await?.error_for_status()?, arrived.clone());
        readers.spawn(async move {
            while let Ok(Some(chunk)) = stream.chunk().await {
                if String::from_utf8_lossy(&chunk).contains("event: heartbeat") {
                    _ = arrived.send(Instant::now());
                }
            }
        });
    }
    drop(arrived);
    let end = Instant::now() + length;
    while Instant::now() < end {
        let began = Instant::now();
        reporter.once().await?;
        for _ in 0..observers {
            all.record((arrivals.recv().await.context("the streams have ended")? - began).as_micros() as u64)?;
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

pub async fn observers(plan: &Plan) -> Result<Section> {
    let bus = Bus::up()?;
    let (token, way) = (
        bus.tokens("agent", Role::Agent, 1).await?.remove(0),
        Way::Http(http()?, format!("{}/v1/events", bus.http_url)),
    );
    let (mut reporter, mut figures) = (Reporter::start(token, way, true).await?, OBSERVERS.map(|_| latencies()));
    for n in [0, 1].repeat(plan.rounds) {
        deliver(&bus, &mut reporter, OBSERVERS[n], plan.turn, &mut figures[n]).await?;
    }
    let rows = [0, 1].map(|n| {
        [OBSERVERS[n].to_string(), number(quantile_ms(&figures[n], 0.5)), number(quantile_ms(&figures[n], 0.99))]
    });
    let verdict =
        Verdict::at_most(5.0, quantile_ms(&figures[1], 0.99) / quantile_ms(&figures[0], 0.99), "one observer's p99");
    Ok(Section::new("Delivery to 100 observers", table(["Observers", "Median ms", "p99 ms"], rows), vec![verdict]))
}
