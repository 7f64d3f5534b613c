//! Fills a new stream from a backup, with each record at the sequence that it had before.
//!
//! The cursors of followers and of readers are sequences, so the sequences must not change. A backup has gaps where
//! barriers and snapshots were. Those are filled with empty padding messages, which are purged at the end.

use anyhow::{Result, bail, ensure};
use async_nats::HeaderMap;
use bytes::Bytes;
use crewbus_protocol::limits;
use crewbus_replica::{StoredRecord, WriteResult};

use super::{
    LedgerStream,
    records::{MAX_UNCHUNKED_BYTES, chunk_prefix},
};

/// When either limit is reached, the next message waits for an acknowledgement.
const MAX_UNCONFIRMED_MESSAGES: usize = 1_000;
const MAX_UNCONFIRMED_BYTES: usize = 4 * limits::MIB;

/// Writes a backup's records, in order, to an empty stream.
pub struct StreamRestorer<'a> {
    stream: &'a LedgerStream,
    /// The sequence of the last message sent.
    last_seq: u64,
    unconfirmed_messages: usize,
    unconfirmed_bytes: usize,
}

impl<'a> StreamRestorer<'a> {
    /// The stream must be empty, and nothing else may write to it.
    pub fn new(stream: &'a LedgerStream) -> Self {
        Self { stream, last_seq: 0, unconfirmed_messages: 0, unconfirmed_bytes: 0 }
    }

    /// Writes the next record, after as much padding as it needs to land on its own sequence.
    pub async fn write_record(&mut self, record: StoredRecord) -> Result<()> {
        let StoredRecord { service, seq, text } = record;
        let is_chunked = text.len() > MAX_UNCHUNKED_BYTES;
        let chunk_count = if is_chunked { text.len().div_ceil(limits::MAX_PART_BYTES) as u64 } else { 0 };
        ensure!(seq > self.last_seq + chunk_count, "record {seq} does not fit after record {}", self.last_seq);

        while self.last_seq + chunk_count + 1 < seq {
            self.send(self.padding_subject(), Bytes::new()).await?;
        }

        let mut payload = Bytes::from(text);
        if is_chunked {
            let Ok(chunks) = self.stream.write_chunks(&chunk_prefix(service), payload).await else {
                bail!("the chunks of record {seq} were not stored")
            };
            payload = chunks.manifest.to_bytes();
            self.last_seq += chunk_count;
        }
        self.send(self.stream.subject(service), payload).await
    }

    /// Confirms that everything is stored, removes the padding, and returns the stream's last sequence.
    pub async fn finish(mut self) -> Result<u64> {
        self.send_and_confirm(self.padding_subject(), Bytes::new()).await?;
        self.stream.purge(self.padding_subject(), self.last_seq + 1).await?;
        Ok(self.last_seq)
    }

    fn padding_subject(&self) -> String {
        self.stream.subject("restore.padding")
    }

    async fn send(&mut self, subject: String, payload: Bytes) -> Result<()> {
        self.unconfirmed_messages += 1;
        self.unconfirmed_bytes += payload.len();
        if self.unconfirmed_messages >= MAX_UNCONFIRMED_MESSAGES || self.unconfirmed_bytes >= MAX_UNCONFIRMED_BYTES {
            return self.send_and_confirm(subject, payload).await;
        }
        self.last_seq += 1;
        Ok(self.stream.nats.publish(subject, payload).await?)
    }

    /// A connection keeps its messages in order, so an acknowledgement with the right sequence confirms all earlier
    /// ones.
    async fn send_and_confirm(&mut self, subject: String, payload: Bytes) -> Result<()> {
        self.last_seq += 1;
        self.unconfirmed_messages = 0;
        self.unconfirmed_bytes = 0;
        match self.stream.write(subject, HeaderMap::new(), payload).await {
            WriteResult::StoredAt(seq) if seq == self.last_seq => Ok(()),
            WriteResult::Unknown if self.stream.last_seq().await? == self.last_seq => Ok(()),
            other => bail!("the broker did not store message {} as expected: {other:?}", self.last_seq),
        }
    }
}
