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
/// A view that is still behind after this many pages in a row skips to the end of the ledger.
const MAX_PAGES_BEHIND: u32 = 4;

/// Watches the ledger and the agents' heartbeats for anything that may change the status.
pub struct ChangeWatcher {
    client: Client,
    cursor: String,
    pages_behind: u32,
    heartbeats: BoxStream<'static, ()>,
    paused_until: Instant,
}

#[derive(Default)]
pub struct Changes {
    /// There are none if the change was only a heartbeat.
    pub events: Vec<LoggedEvent>,
    /// Whether later events have been skipped.
    pub has_skipped: bool,
}

impl ChangeWatcher {
    /// Starts watching at the end of the ledger.
    pub async fn start(client: &Client) -> Result<Self, Refusal> {
        let heartbeats = client.subscribe_to_status().await?.map(|_message| ()).boxed();
        let cursor = end_of_ledger(client).await?;
        Ok(Self { client: client.clone(), cursor, pages_behind: 0, heartbeats, paused_until: Instant::now() })
    }

    /// How far it has read.
    pub fn cursor(&self) -> &str {
        &self.cursor
    }

    /// Goes back to where an earlier watcher had got.
    pub fn resume_at(&mut self, cursor: String) {
        self.cursor = cursor;
    }

    /// Runs a refresh of the view, and delays the next change by several times as long as that took. So a live view
    /// does not slow a large crew.
    pub async fn throttled<T>(&mut self, refresh: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let result = refresh.await;
        self.paused_until = Instant::now() + (started.elapsed() * PAUSE_FACTOR).max(MIN_PAUSE);
        result
    }

    /// Waits for a change, and returns what has happened since the last call.
    pub async fn next_change(&mut self) -> Result<Changes, Refusal> {
        let request = Read { cursor: Some(self.cursor.clone()), ..Read::default() };
        sleep_until(self.paused_until).await;
        let heartbeat = async {
            self.heartbeats.next().await;
            sleep(DELAY_AFTER_HEARTBEAT).await;
        };
        let page = tokio::select! {
            page = self.client.wait(&request, LEDGER_WAIT) => Some(page?),
            () = heartbeat => None,
        };
        self.discard_queued_heartbeats();

        let Some(page) = page else { return Ok(Changes::default()) };
        self.pages_behind = if page.more { self.pages_behind + 1 } else { 0 };
        let has_skipped = self.pages_behind > MAX_PAGES_BEHIND;
        self.cursor = if has_skipped { end_of_ledger(&self.client).await? } else { page.cursor };
        Ok(Changes { events: page.events, has_skipped })
    }

    /// The coming refresh covers all the heartbeats so far.
    fn discard_queued_heartbeats(&mut self) {
        // Without `unconstrained`, tokio makes a long queue look empty, to give other tasks a turn.
        while unconstrained(self.heartbeats.next()).now_or_never().flatten().is_some() {}
    }
}

async fn end_of_ledger(client: &Client) -> Result<String, Refusal> {
    Ok(client.call(&Read { recent: Some(0), ..Read::default() }).await?.cursor)
}
