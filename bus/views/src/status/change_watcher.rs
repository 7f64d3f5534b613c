//! Tells a live view when to refresh. While nothing happens, its only request is a long wait for the next ledger event.

use std::time::Duration;

use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    ledger::{LoggedEvent, Read},
};
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep, sleep_until},
};

const LEDGER_WAIT: Duration = Duration::from_secs(3_600);
/// A heartbeat changes only an agent's age or activity, so the refresh after one can wait this long.
const DELAY_AFTER_HEARTBEAT: Duration = Duration::from_secs(3);
/// The pause after a refresh is this many times as long as the refresh took.
const PAUSE_FACTOR: u32 = 4;
const MIN_PAUSE: Duration = Duration::from_millis(150);
/// A view that has fallen behind skips to this many of the ledger's messages before its end.
const MESSAGES_KEPT_WHEN_BEHIND: u64 = 20;

/// Watches the ledger and the agents' heartbeats for anything that may change the status.
pub struct ChangeWatcher {
    client: Client,
    next_read: Read,
    heartbeats: BoxStream<'static, ()>,
    paused_until: Instant,
}

impl ChangeWatcher {
    /// Starts watching from `backlog_messages` of the ledger's messages before its end.
    pub async fn start(client: &Client, backlog_messages: u64) -> Result<Self, Refusal> {
        let heartbeats = client.subscribe_to_status().await?.map(|_message| ()).boxed();
        let mut next_read = Read { recent: Some(backlog_messages), ..Read::default() };
        // Find the end now, or events that come before the first wait would be missed.
        if backlog_messages == 0 {
            next_read.cursor = Some(client.call(&next_read).await?.cursor);
        }
        Ok(Self { client: client.clone(), next_read, heartbeats, paused_until: Instant::now() })
    }

    /// Runs a refresh of the view, and delays the next change by several times as long as that took. So a live view
    /// does not slow a large crew.
    pub async fn throttled<T>(&mut self, refresh: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let result = refresh.await;
        self.paused_until = Instant::now() + (started.elapsed() * PAUSE_FACTOR).max(MIN_PAUSE);
        result
    }

    /// Waits for a change, and returns the events since the last call. There are none if it was only a heartbeat.
    pub async fn next_change(&mut self) -> Result<Vec<LoggedEvent>, Refusal> {
        sleep_until(self.paused_until).await;
        let heartbeat = async {
            self.heartbeats.next().await;
            sleep(DELAY_AFTER_HEARTBEAT).await;
        };
        let page = tokio::select! {
            page = self.client.wait(&self.next_read, LEDGER_WAIT) => Some(page?),
            () = heartbeat => None,
        };
        self.discard_queued_heartbeats();

        let Some(page) = page else { return Ok(Vec::new()) };
        // Without a cursor, the next read starts from `recent`, which skips what the view has fallen behind by.
        self.next_read.cursor = if page.more { None } else { Some(page.cursor) };
        self.next_read.recent = Some(MESSAGES_KEPT_WHEN_BEHIND);
        Ok(page.events)
    }

    /// The coming refresh covers all the heartbeats so far.
    fn discard_queued_heartbeats(&mut self) {
        // Without `unconstrained`, tokio makes a long queue look empty, to give other tasks a turn.
        while unconstrained(self.heartbeats.next()).now_or_never().flatten().is_some() {}
    }
}
