//! One listener for each workspace that has observers. It puts events in order, fetches those that it missed, and
//! makes each frame once for all of them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use crewbus_nats::{Client, ServiceConnections};
use crewbus_protocol::{
    Code, Refusal, ServiceName, Workspace,
    asp::{AspEvent, EventType},
    status::{EventPosition, History, POSITION_FIELD},
};
use futures_util::StreamExt;
use tokio::{
    sync::broadcast::{self, Receiver, Sender, WeakSender},
    time::interval,
};

/// An observer that falls this far behind is disconnected. It holds no memory of its own meanwhile.
const BACKLOG: usize = 4_096;
/// What is published is live only, and nothing follows the last event to show that it was lost.
const LOOK_FOR_LOSSES: Duration = Duration::from_secs(2);

pub const DIMENSIONS: [&str; 5] = ["lifecycle", "health", "task", "floor", "governance"];

pub struct Frame {
    pub placement: EventPosition,
    pub agent_id: String,
    pub event_type: EventType,
    /// Those of [`DIMENSIONS`] that it sets.
    pub dimensions: Vec<&'static str>,
    pub text: Bytes,
}

impl Frame {
    /// A heartbeat that changed nothing has no id, since it cannot be replayed.
    pub fn of(event: AspEvent, placement: EventPosition) -> Self {
        let id = if placement.recorded { format!("id: {}\n", placement.position) } else { String::new() };
        let sets = |dimension: &&str| match event.event_type {
            EventType::Register | EventType::Deregister => *dimension == "lifecycle",
            EventType::Heartbeat => placement.recorded && event.string_field(dimension).is_some(),
            EventType::StateChange => event.string_field("dimension") == Some(dimension),
            EventType::FloorChange => *dimension == "floor",
        };
        let dimensions = DIMENSIONS.into_iter().filter(sets).collect();
        let data = serde_json::to_string(&event).expect("an event is plain data");
        let text = format!("event: {}\n{id}data: {data}\n\n", event.event_type).into();
        Self { placement, event_type: event.event_type, dimensions, agent_id: event.agent_id, text }
    }
}

/// The next page of recorded events, and the position of the newest that there is.
pub async fn recorded_after(after: u64, client: &Client) -> Result<(Vec<Frame>, u64), Refusal> {
    let page = client.call(&History { after: Some(after) }).await?;
    let frame = |(event, position)| Frame::of(event, EventPosition { position, recorded: true });
    Ok((page.events.into_iter().zip(after.saturating_add(1)..).map(frame).collect(), page.position))
}

struct Hub {
    client: Client,
    frames: Sender<Arc<Frame>>,
    position: u64,
}

impl Hub {
    fn send(&mut self, frame: Frame) {
        self.position = self.position.max(frame.placement.position);
        _ = self.frames.send(Arc::new(frame));
    }

    async fn catch_up(&mut self, to: u64) -> Result<(), Refusal> {
        while self.position < to {
            let (frames, newest) = recorded_after(self.position, &self.client).await?;
            if frames.is_empty() && newest == self.position {
                break;
            }
            if frames.is_empty() {
                return Err(Code::Unavailable.because("the history has changed"));
            }
            frames.into_iter().filter(|frame| frame.placement.position <= to).for_each(|frame| self.send(frame));
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn take(&mut self, body: &[u8]) -> Result<(), Refusal> {
        let Ok(mut event) = serde_json::from_slice::<AspEvent>(body) else { return Ok(()) };
        let placement =
            event.fields.shift_remove(POSITION_FIELD).and_then(|placement| serde_json::from_value(placement).ok());
        let Some(placement @ EventPosition { position, recorded }) = placement else { return Ok(()) };
        self.catch_up(position - u64::from(recorded)).await?;
        if !recorded || position > self.position {
            self.send(Frame::of(event, placement));
        }
        Ok(())
    }

    /// If it gives up, every stream ends, and the observers resume from their own positions.
    async fn run(mut self, mut live: impl StreamExt<Item = Bytes> + Unpin) -> Result<(), Refusal> {
        let mut looks = interval(LOOK_FOR_LOSSES);
        looks.reset();
        loop {
            tokio::select! {
                Some(body) = live.next() => self.take(&body).await?,
                _ = looks.tick() => match self.frames.receiver_count() {
                    0 => return Ok(()),
                    _ => {
                        let newest = self.client.call(&History { after: None }).await?.position;
                        self.catch_up(newest).await?;
                    }
                },
            }
        }
    }
}

#[derive(Clone)]
pub struct Hubs {
    links: ServiceConnections,
    running: Arc<Mutex<HashMap<Workspace, WeakSender<Arc<Frame>>>>>,
}

impl Hubs {
    pub fn new(links: ServiceConnections) -> Self {
        Self { links, running: Arc::default() }
    }

    /// Every event that is recorded after this returns will come.
    pub async fn listen(&self, workspace: &Workspace) -> Result<Receiver<Arc<Frame>>, Refusal> {
        if let Some(frames) =
            self.running.lock().expect("no holder panics").get(workspace).and_then(WeakSender::upgrade)
        {
            return Ok(frames.subscribe());
        }
        let client = self.links.service_client(workspace, ServiceName::Gateway).await;
        let client = client.map_err(|error| Code::Unavailable.because(error.to_string()))?;
        let live = client.subscribe_to_status().await?.map(|message| message.payload);
        let (position, (frames, receiver)) =
            (client.call(&History { after: None }).await?.position, broadcast::channel(BACKLOG));
        let mut running = self.running.lock().expect("no holder panics");
        if let Some(rival) = running.get(workspace).and_then(WeakSender::upgrade) {
            return Ok(rival.subscribe());
        }
        running.insert(workspace.clone(), frames.downgrade());
        tokio::spawn(Hub { client, frames, position }.run(live));
        Ok(receiver)
    }
}
