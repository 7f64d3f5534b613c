//! Fills a new stream from a backup, with each record at the sequence that it had.
//!
//! Followers' cursors and readers' cursors are sequences, so they must stay true. Where barriers and snapshots once
//! were, padding goes in and is then purged.

use anyhow::{Result, bail, ensure};
use async_nats::HeaderMap;
use bytes::Bytes;
use crewbus_protocol::limits;
use crewbus_replica::{Stored, Written};

use crate::{Stream, stream::RECORD_BYTES};

/// How many messages, or how many bytes, go out before an acknowledgement is awaited.
const WINDOW: usize = 1_000;
const WINDOW_BYTES: usize = 4 * limits::MIB;

pub struct Refill<'a> {
    stream: &'a Stream,
    seq: u64,
    unconfirmed: (usize, usize),
}

impl<'a> Refill<'a> {
    /// The stream must be empty, and nothing else may write to it.
    pub fn new(stream: &'a Stream) -> Self {
        Self { stream, seq: 0, unconfirmed: (0, 0) }
    }

    pub async fn put(&mut self, Stored { service, seq, text }: Stored) -> Result<()> {
        let chunks = if text.len() > RECORD_BYTES { text.len().div_ceil(limits::PART_BYTES) as u64 } else { 0 };
        ensure!(seq > self.seq + chunks, "record {seq} does not fit after record {}", self.seq);
        while self.seq + chunks + 1 < seq {
            self.send(self.padding(), Bytes::new(), false).await?;
        }
        let mut payload = Bytes::from(text);
        if chunks > 0 {
            let Ok((manifest, _)) = self.stream.put_chunks(&format!("{service}.chunk"), payload).await else {
                bail!("the chunks of record {seq} were not stored")
            };
            (payload, self.seq) = (manifest.to_bytes(), self.seq + chunks);
        }
        self.send(self.stream.subject(service), payload, false).await
    }

    /// Gives the stream's last sequence.
    pub async fn finish(mut self) -> Result<u64> {
        self.send(self.padding(), Bytes::new(), true).await?;
        self.stream.purge(self.padding(), self.seq + 1).await.map(|()| self.seq)
    }

    fn padding(&self) -> String {
        self.stream.subject("restore.padding")
    }

    /// One connection keeps its order, so an acknowledgement with the right sequence vouches for all before it.
    async fn send(&mut self, subject: String, payload: Bytes, confirm: bool) -> Result<()> {
        self.seq += 1;
        self.unconfirmed = (self.unconfirmed.0 + 1, self.unconfirmed.1 + payload.len());
        if !confirm && self.unconfirmed.0 < WINDOW && self.unconfirmed.1 < WINDOW_BYTES {
            return Ok(self.stream.nats.publish(subject, payload).await?);
        }
        self.unconfirmed = (0, 0);
        match self.stream.publish(subject, HeaderMap::new(), payload).await {
            Written::At(seq) if seq == self.seq => Ok(()),
            Written::Unknown if self.stream.last_seq().await? == self.seq => Ok(()),
            other => bail!("the broker did not store message {} as expected: {other:?}", self.seq),
        }
    }
}
