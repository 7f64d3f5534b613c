//! Stores a log while it is being written.

use std::{sync::Arc, time::Duration};

use crewbus_exec::LogBuffer;
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, TaskId,
    artifacts::{Append, Artifact, page_length},
};
use tokio::{sync::Mutex, time::sleep};
use uuid::Uuid;

use super::TIMEOUT;

const SEND_INTERVAL: Duration = Duration::from_millis(500);
/// Once the log has been dropped, what is left of it is given up after this many failures in a row.
const MAX_LATE_FAILURES: u32 = 200;

/// A log whose new lines are sent in the background. While the bus is away, they wait in memory.
pub struct StoredLog {
    buffer: LogBuffer,
    sender: Arc<Mutex<Sender>>,
}

struct Sender {
    client: Client,
    buffer: LogBuffer,
    /// The next request. Its text stays the same until the service has answered, so a repeat adds nothing twice.
    request: Append,
    /// The lines that come after that request's.
    backlog: String,
    consecutive_failures: u32,
}

impl StoredLog {
    pub fn start(client: &Client, id: &TaskId, artifact: Artifact) -> Self {
        Self::beginning_with(String::new(), client, id, artifact)
    }

    /// `lines` have their times already, and no secrets.
    pub fn beginning_with(lines: String, client: &Client, id: &TaskId, artifact: Artifact) -> Self {
        let buffer = LogBuffer::default();
        let writer = Uuid::new_v4().to_string();
        let sender = Arc::new(Mutex::new(Sender {
            client: client.clone().with_timeout(TIMEOUT),
            buffer: buffer.clone(),
            request: Append { id: id.clone(), artifact, writer, sequence: 1, text: String::new() },
            backlog: lines,
            consecutive_failures: 0,
        }));
        tokio::spawn(send_until_dropped(sender.clone()));
        Self { buffer, sender }
    }

    pub fn buffer(&self) -> LogBuffer {
        self.buffer.clone()
    }

    /// Sends all the lines so far, and returns whether they are stored. It does not wait for a service that is failing.
    pub async fn flush(&self) -> bool {
        let mut sender = self.sender.lock().await;
        sender.consecutive_failures == 0 && sender.send_all().await
    }
}

async fn send_until_dropped(sender: Arc<Mutex<Sender>>) {
    loop {
        sleep(SEND_INTERVAL).await;
        let is_dropped = Arc::strong_count(&sender) == 1;
        let mut sender = sender.lock().await;
        let has_sent_all = sender.send_all().await;
        if is_dropped && (has_sent_all || sender.consecutive_failures > MAX_LATE_FAILURES) {
            return;
        }
    }
}

impl Sender {
    async fn send_all(&mut self) -> bool {
        let Err(refusal) = self.try_send_all().await else { return true };
        if self.consecutive_failures == 0 {
            tracing::warn!("the log of {} is not stored yet: {refusal}", self.request.id);
        }
        self.consecutive_failures += 1;
        false
    }

    /// It is safe to cancel.
    async fn try_send_all(&mut self) -> Result<(), Refusal> {
        self.backlog += &self.buffer.take();
        loop {
            if self.request.text.is_empty() {
                self.request.text = self.backlog.drain(..page_length(&self.backlog)).collect();
            }
            if self.request.text.is_empty() {
                return Ok(());
            }
            self.client.call(&self.request).await?;
            self.consecutive_failures = 0;
            self.request.sequence += 1;
            self.request.text.clear();
        }
    }
}
