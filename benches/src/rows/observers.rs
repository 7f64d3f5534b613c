//! How long an ASP event takes to reach observers over HTTP, from just before its POST until each has read it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crewbus_bench::{
    measure::{Caller, Options},
    report::{Section, TargetResult, format_number, format_table},
    statistics::Latencies,
};
use tokio::{sync::mpsc, task::JoinSet};

use crate::systems::{
    asp::{Heartbeats, Reporter, Transport, http_client},
    bus::Bus,
};

/// The pause after one event has reached every observer, before the next is sent.
const PAUSE_BETWEEN_EVENTS: Duration = Duration::from_millis(5);

/// A number of observers, and the latencies measured with that many.
struct Case {
    observers: usize,
    latencies: Latencies,
}

impl Case {
    fn new(observers: usize) -> Self {
        Self { observers, latencies: Latencies::default() }
    }

    /// Connects the observers, and sends them one event after another for this long.
    async fn take_turn(&mut self, bus: &Bus, reporter: &mut Reporter, duration: Duration) -> Result<()> {
        let client = http_client()?;
        // Dropping this set disconnects the observers.
        let mut observer_tasks = JoinSet::new();
        let (arrival_sender, mut arrivals) = mpsc::unbounded_channel();
        for _ in 0..self.observers {
            let request = client.get(format!("{}/v1/stream", bus.http_url)).bearer_auth(reporter.token.reveal());
            let stream = request.send().await?.error_for_status()?;
            observer_tasks.spawn(observe(stream, arrival_sender.clone()));
        }
        drop(arrival_sender);

        let deadline = Instant::now() + duration;
        while Instant::now() < deadline {
            let sent_at = Instant::now();
            reporter.run_once().await?;
            for _ in 0..self.observers {
                let arrived_at = arrivals.recv().await.context("the streams have ended")?;
                self.latencies.record((arrived_at - sent_at).as_micros() as u64)?;
            }
            tokio::time::sleep(PAUSE_BETWEEN_EVENTS).await;
        }
        Ok(())
    }

    fn table_row(&self) -> [String; 3] {
        [self.observers.to_string(), format_number(self.latencies.median_ms()), format_number(self.latencies.p99_ms())]
    }
}

/// Reads an event stream, and sends the time at which each heartbeat arrives.
async fn observe(mut stream: reqwest::Response, arrivals: mpsc::UnboundedSender<Instant>) {
    while let Ok(Some(chunk)) = stream.chunk().await {
        if String::from_utf8_lossy(&chunk).contains("event: heartbeat") {
            // This fails only once the turn is over.
            _ = arrivals.send(Instant::now());
        }
    }
}

pub async fn measure(options: &Options) -> Result<Section> {
    let bus = Bus::up()?;
    let token = bus.issue_token("agent").await?;
    let mut reporter = Reporter::register(&bus, token, Transport::Http, Heartbeats::Changing).await?;

    let mut one = Case::new(1);
    let mut hundred = Case::new(100);
    for _ in 0..options.rounds {
        one.take_turn(&bus, &mut reporter, options.turn_duration).await?;
        hundred.take_turn(&bus, &mut reporter, options.turn_duration).await?;
    }

    let table = format_table(["Observers", "Median ms", "p99 ms"], [one.table_row(), hundred.table_row()]);
    let target = TargetResult::at_most(5.0, hundred.latencies.p99_ms() / one.latencies.p99_ms(), "one observer's p99");
    Ok(Section::new("Delivery to 100 observers", table, vec![target]))
}
