//! Produces the body of one client's stream: the events that it missed, then live events, and keep-alive comments.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use crewbus_nats::Client;
use crewbus_protocol::access::Whoami;
use tokio::{
    sync::broadcast::{Receiver, error::TryRecvError},
    time::{Instant, timeout_at},
};

use super::{
    filter::Filter,
    frame::{Frame, fetch_history},
};

/// How often a comment is sent, and the client's token is checked again.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// Live frames that are waiting go out together, until the chunk has reached this size.
const TARGET_CHUNK_BYTES: usize = 64 * 1_024;

/// Where a stream begins.
pub enum Start {
    /// With the recorded events that follow this position.
    ReplayAfter(u64),
    /// With live events. The client has been sent a snapshot at this position.
    LiveAfter(u64),
}

/// The stream cannot go on, because the token is no longer valid, the bus is unavailable or the client is too slow.
///
/// The client reconnects with its last id, and so loses only heartbeats.
struct StreamEnded;

/// The state of one client's stream.
pub struct Observer {
    client: Client,
    filter: Filter,
    live_frames: Receiver<Arc<Frame>>,
    /// The position of the last recorded event that has been sent or filtered out.
    position: u64,
    is_replaying: bool,
    next_keep_alive: Instant,
}

impl Observer {
    pub fn new(client: Client, filter: Filter, live_frames: Receiver<Arc<Frame>>, start: Start) -> Self {
        let (Start::ReplayAfter(position) | Start::LiveAfter(position)) = start;
        let is_replaying = matches!(start, Start::ReplayAfter(_));
        let next_keep_alive = Instant::now() + KEEP_ALIVE_INTERVAL;
        Self { client, filter, live_frames, position, is_replaying, next_keep_alive }
    }

    /// Waits until there is something to send. `None` ends the stream.
    pub async fn next_chunk(&mut self) -> Option<Bytes> {
        let mut chunk = Vec::new();
        while chunk.is_empty() {
            let result = if self.next_keep_alive <= Instant::now() {
                self.add_keep_alive(&mut chunk).await
            } else if self.is_replaying {
                self.add_recorded_frames(&mut chunk).await
            } else {
                self.add_live_frames(&mut chunk).await
            };
            if let Err(StreamEnded) = result {
                return None;
            }
        }
        Some(chunk.into())
    }

    async fn add_keep_alive(&mut self, chunk: &mut Vec<u8>) -> Result<(), StreamEnded> {
        self.client.call(&Whoami {}).await.map_err(|_| StreamEnded)?;
        self.next_keep_alive = Instant::now() + KEEP_ALIVE_INTERVAL;
        chunk.extend(b": keep-alive\n\n");
        Ok(())
    }

    /// Adds one page of the history.
    async fn add_recorded_frames(&mut self, chunk: &mut Vec<u8>) -> Result<(), StreamEnded> {
        // The live frames so far are in the history too. Skipping them keeps a long replay from overflowing the backlog.
        self.live_frames = self.live_frames.resubscribe();
        let page = fetch_history(&self.client, self.position).await.map_err(|_| StreamEnded)?;
        for frame in &page.frames {
            self.add_frame(frame, chunk);
        }

        self.is_replaying = self.position < page.newest_position;
        let is_stuck = self.is_replaying && page.frames.is_empty();
        if is_stuck { Err(StreamEnded) } else { Ok(()) }
    }

    /// Waits for a live frame until the next keep-alive is due, and adds it with any others that are waiting.
    async fn add_live_frames(&mut self, chunk: &mut Vec<u8>) -> Result<(), StreamEnded> {
        let Ok(received) = timeout_at(self.next_keep_alive, self.live_frames.recv()).await else { return Ok(()) };
        let frame = received.map_err(|_| StreamEnded)?;
        self.add_frame(&frame, chunk);

        while chunk.len() < TARGET_CHUNK_BYTES {
            match self.live_frames.try_recv() {
                Ok(frame) => self.add_frame(&frame, chunk),
                Err(TryRecvError::Lagged(_)) => return Err(StreamEnded),
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        Ok(())
    }

    fn add_frame(&mut self, frame: &Frame, chunk: &mut Vec<u8>) {
        let is_repeat = frame.is_recorded && frame.position <= self.position;
        if !is_repeat && self.filter.allows(frame) {
            chunk.extend(&frame.text);
        }
        self.position = self.position.max(frame.position);
    }
}
