//! Receives a workspace's ASP events once, for all its observers.
//!
//! Each workspace that has observers has one broadcaster. It puts the events in order, fetches any that it has missed,
//! and builds each frame once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use crewbus_nats::{Client, ServiceConnections};
use crewbus_protocol::{
    Code, Refusal, ServiceName, Workspace,
    asp::AspEvent,
    status::{EventPosition, History, POSITION_FIELD},
};
use futures_util::{Stream, StreamExt};
use tokio::{
    sync::broadcast::{self, Receiver, Sender, WeakSender},
    task::yield_now,
    time::interval,
};

use super::frame::{Frame, fetch_history};

/// An observer that falls this far behind is disconnected. The backlog is shared, so a slow one uses no more memory.
const MAX_BACKLOG_FRAMES: usize = 4_096;
/// How often to ask for the newest position. A published event can be lost, and if it was the last, no gap shows that.
const LOSS_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The senders are weak, so that a broadcaster which ends also ends its observers' streams.
type SendersByWorkspace = HashMap<Workspace, WeakSender<Arc<Frame>>>;

/// The broadcasters of all workspaces. Clones share them.
#[derive(Clone)]
pub struct Broadcasters {
    connections: ServiceConnections,
    senders: Arc<Mutex<SendersByWorkspace>>,
}

impl Broadcasters {
    pub fn new(connections: ServiceConnections) -> Self {
        Self { connections, senders: Arc::default() }
    }

    /// Starts the workspace's broadcaster if need be. The receiver gets every event that is recorded after this returns.
    pub(super) async fn subscribe(&self, workspace: &Workspace) -> Result<Receiver<Arc<Frame>>, Refusal> {
        if let Some(sender) = self.lock_senders().get(workspace).and_then(WeakSender::upgrade) {
            return Ok(sender.subscribe());
        }

        let client = self.connections.service_client(workspace, ServiceName::Gateway).await;
        let client = client.map_err(|error| Code::Unavailable.because(error.to_string()))?;
        let live_events = client.subscribe_to_status().await?.map(|message| message.payload);
        let position = client.call(&History { after: None }).await?.position;

        let mut senders = self.lock_senders();
        // Another request may have started a broadcaster meanwhile.
        if let Some(sender) = senders.get(workspace).and_then(WeakSender::upgrade) {
            return Ok(sender.subscribe());
        }
        let (sender, receiver) = broadcast::channel(MAX_BACKLOG_FRAMES);
        senders.insert(workspace.clone(), sender.downgrade());
        tokio::spawn(Broadcaster { client, sender, position }.run(live_events));
        Ok(receiver)
    }

    fn lock_senders(&self) -> MutexGuard<'_, SendersByWorkspace> {
        self.senders.lock().expect("nothing panics while holding this lock")
    }
}

struct Broadcaster {
    client: Client,
    sender: Sender<Arc<Frame>>,
    /// The position of the last recorded event that has been sent.
    position: u64,
}

impl Broadcaster {
    /// Runs until no observer is left. If it fails, every stream ends, and the observers resume from their own positions.
    async fn run(mut self, mut live_events: impl Stream<Item = Bytes> + Unpin) {
        let mut loss_checks = interval(LOSS_CHECK_INTERVAL);
        // Otherwise the first tick would come at once.
        loss_checks.reset();

        loop {
            let result = tokio::select! {
                Some(body) = live_events.next() => self.handle_live_event(&body).await,
                _ = loss_checks.tick() => {
                    if self.sender.receiver_count() == 0 {
                        return;
                    }
                    self.catch_up_to_newest().await
                }
            };
            if let Err(refusal) = result {
                tracing::debug!("the event streams of {} are ended: {refusal}", self.client.workspace());
                return;
            }
        }
    }

    async fn handle_live_event(&mut self, body: &[u8]) -> Result<(), Refusal> {
        let Some(frame) = parse_live_event(body) else { return Ok(()) };

        let previous_position = if frame.is_recorded { frame.position - 1 } else { frame.position };
        self.catch_up_to(previous_position).await?;
        if !frame.is_recorded || frame.position > self.position {
            self.send(frame);
        }
        Ok(())
    }

    async fn catch_up_to_newest(&mut self) -> Result<(), Refusal> {
        let newest_position = self.client.call(&History { after: None }).await?.position;
        self.catch_up_to(newest_position).await
    }

    /// Fetches and sends the recorded events up to `target` that have not been sent.
    async fn catch_up_to(&mut self, target: u64) -> Result<(), Refusal> {
        while self.position < target {
            let page = fetch_history(&self.client, self.position).await?;
            if page.frames.is_empty() {
                if page.newest_position == self.position {
                    break;
                }
                return Err(Code::Unavailable.because("the history has changed"));
            }

            for frame in page.frames.into_iter().filter(|frame| frame.position <= target) {
                self.send(frame);
            }
            // This lets the observers take one page before the next is added to their backlog.
            yield_now().await;
        }
        Ok(())
    }

    fn send(&mut self, frame: Frame) {
        self.position = self.position.max(frame.position);
        // This fails only if no observer is left, which `run` notices at its next check.
        _ = self.sender.send(Arc::new(frame));
    }
}

/// The `status` service publishes each event with its position in an extra field, which observers must not see.
fn parse_live_event(body: &[u8]) -> Option<Frame> {
    let mut event: AspEvent = serde_json::from_slice(body).ok()?;
    let position: EventPosition = serde_json::from_value(event.fields.shift_remove(POSITION_FIELD)?).ok()?;
    Some(Frame::new(event, position))
}
