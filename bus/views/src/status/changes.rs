//! Tells a live view when to look again. With nothing happening it asks nothing but the ledger's long wait.

use std::time::Duration;

use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    ledger::{LoggedEvent, Read},
};
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use tokio::time::{Instant, sleep, sleep_until};

const LONG_WAIT: Duration = Duration::from_secs(3_600);
/// A heartbeat changes only an age or an activity, which can wait this long.
const HEARTBEAT_PAUSE: Duration = Duration::from_secs(3);
const SHORTEST_PAUSE: Duration = Duration::from_millis(150);
/// A view that has fallen behind skips to this many of the ledger's messages before its end.
const AFTER_SKIPPING: u64 = 20;

pub struct Changes {
    client: Client,
    read: Read,
    heartbeats: BoxStream<'static, ()>,
    rests_until: Instant,
}

impl Changes {
    /// It begins `recent` of the ledger's messages before now.
    pub async fn follow(client: &Client, recent: u64) -> Result<Self, Refusal> {
        let (heartbeats, mut read) =
            (client.subscribe_to_status().await?.map(drop).boxed(), Read { recent: Some(recent), ..Read::default() });
        if recent == 0 {
            read.cursor = Some(client.call(&read).await?.cursor);
        }
        Ok(Self { client: client.clone(), read, heartbeats, rests_until: Instant::now() })
    }

    /// Takes a look, and then rests for several times as long as that took, so that a large crew is not slowed by it.
    pub async fn paced<T>(&mut self, look: impl Future<Output = T>) -> T {
        let (began, seen) = (Instant::now(), look.await);
        self.rests_until = Instant::now() + (began.elapsed() * 4).max(SHORTEST_PAUSE);
        seen
    }

    /// The events since the last call. There are none after a mere heartbeat.
    pub async fn next(&mut self) -> Result<Vec<LoggedEvent>, Refusal> {
        sleep_until(self.rests_until).await;
        let heartbeat = async {
            self.heartbeats.next().await;
            sleep(HEARTBEAT_PAUSE).await;
        };
        let page = tokio::select! {
            page = self.client.wait(&self.read, LONG_WAIT) => Some(page?),
            () = heartbeat => None,
        };
        while let Some(Some(())) = tokio::task::unconstrained(self.heartbeats.next()).now_or_never() {}
        let Some(page) = page else { return Ok(Vec::new()) };
        (self.read.cursor, self.read.recent) = ((!page.more).then_some(page.cursor), Some(AFTER_SKIPPING));
        Ok(page.events)
    }
}
