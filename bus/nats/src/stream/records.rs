//! Appends, reads and removes the services' records.

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use bytes::Bytes;
use crewbus_protocol::{ServiceName, Timestamp, limits};
use crewbus_replica::{Answers, StoredRecord, WriteResult};

use super::{
    LedgerStream,
    chunks::Manifest,
    messages::{StoredMessage, rollup_headers},
};

/// A larger record would not fit the broker's default limit on a message, so it is stored in chunks.
pub(super) const MAX_UNCHUNKED_BYTES: usize = 960 * limits::KIB;
const MAX_PAGE_RECORDS: usize = 512;

/// Makes a write conditional on the sequence of the last message on a subject.
const EXPECTED_SEQ_HEADER: &str = "Nats-Expected-Last-Subject-Sequence";
/// Names that subject, when it is not the one written to.
const EXPECTED_SUBJECT_HEADER: &str = "Nats-Expected-Last-Subject-Sequence-Subject";

/// The prefix of the chunks of a service's long records.
pub(super) fn chunk_prefix(service: ServiceName) -> String {
    format!("{service}.chunk")
}

impl LedgerStream {
    /// Appends a record, on condition that the service's last record is still the one at `expected_seq`.
    pub(crate) async fn append(&self, service: ServiceName, expected_seq: u64, text: String) -> WriteResult {
        let mut payload = Bytes::from(text);
        if payload.len() > MAX_UNCHUNKED_BYTES {
            match self.write_chunks(&chunk_prefix(service), payload).await {
                Ok(chunks) => payload = chunks.manifest.to_bytes(),
                Err(failure) => return failure,
            }
        }

        let mut headers = HeaderMap::new();
        headers.insert(EXPECTED_SEQ_HEADER, expected_seq.to_string());
        self.write(self.subject(service), headers, payload).await
    }

    /// Tests the same condition as [`Self::append`] without adding a record, which proves that a leader still leads.
    ///
    /// A barrier is an empty message on a subject of its own. Each replaces the last, so they take no room.
    pub(crate) async fn write_barrier(&self, service: ServiceName, expected_seq: u64) -> WriteResult {
        let mut headers = rollup_headers();
        headers.insert(EXPECTED_SEQ_HEADER, expected_seq.to_string());
        headers.insert(EXPECTED_SUBJECT_HEADER, self.subject(service));
        self.write(self.subject(format!("{service}.barrier")), headers, Bytes::new()).await
    }

    /// Reads a page of the records after `after_seq`, of one service or, with `*`, of all.
    ///
    /// The page is empty only if the stream's leader has confirmed that no record follows.
    pub async fn read_records(&self, service: &str, after_seq: u64) -> Result<Vec<StoredRecord>> {
        self.read_page(service, after_seq, MAX_PAGE_RECORDS).await
    }

    /// Reads the answers in the service's first record after `after_seq`. If that record has been archived, it reads
    /// all the answers in the checkpoint.
    pub(crate) async fn read_answers(&self, service: ServiceName, after_seq: u64) -> Result<Answers> {
        // Archiving saves the checkpoint before it removes a record, so reading in this order cannot miss both.
        let records = self.read_page(service.as_str(), after_seq, 1).await?;
        if self.checkpoint_seq(service).await? > after_seq {
            let checkpoint = self.load_checkpoint(service).await?.context("the checkpoint is damaged")?;
            return Ok(checkpoint.answers);
        }
        Ok(records.first().context("its record is missing")?.answers()?)
    }

    /// The sequence just before the first record that was stored at or after `time`.
    pub(crate) async fn seq_before(&self, time: Timestamp) -> Result<u64> {
        let last_seq = self.last_seq().await?;
        let first_seq = self.first_seq_since(self.subject("*"), time).await?;
        Ok(first_seq.map_or(last_seq, |seq| seq - 1))
    }

    /// Removes the service's records that come before `seq`, with their chunks.
    ///
    /// The record at `seq` stays. One always must, since an empty subject would accept an expected sequence of 0 again.
    pub async fn remove_records_before(&self, service: ServiceName, seq: u64) -> Result<()> {
        let mut last_removed_seq = 0;
        loop {
            let page = self.read_records(service.as_str(), last_removed_seq).await?;
            let Some(record) = page.iter().rfind(|record| record.seq < seq) else { break };
            last_removed_seq = record.seq;
        }
        if last_removed_seq == 0 {
            return Ok(());
        }

        self.purge(self.subject(service), seq).await?;
        // A record's chunks come just before it, so those up to the last removed record are no longer needed.
        self.purge(self.subject(format!("{}.>", chunk_prefix(service))), last_removed_seq).await
    }

    async fn read_page(&self, service: &str, after_seq: u64, max_count: usize) -> Result<Vec<StoredRecord>> {
        let mut messages = self.direct_get_batch(self.subject(service), after_seq, max_count).await;
        // The replica that answered may be behind, so only the stream's leader can say that there is nothing more.
        if messages.is_empty()
            && let Some(message) = self.get_next(self.subject(service), after_seq).await?
        {
            messages.push(message);
        }

        let mut records = Vec::new();
        for message in messages {
            records.push(self.load_record(message).await?);
        }
        Ok(records)
    }

    /// Turns a message into a record, and fetches its chunks if it is a manifest.
    async fn load_record(&self, message: StoredMessage) -> Result<StoredRecord> {
        let service_name = message.subject.rsplit('.').next().unwrap_or_default();
        let service: ServiceName = service_name.parse().map_err(anyhow::Error::msg)?;

        let mut payload = message.payload;
        // If the chunks are gone, the manifest itself is passed on, and the reader reports it as a damaged record.
        if let Some(manifest) = Manifest::parse(&payload)
            && let Some(data) = self.read_chunks(&chunk_prefix(service), &manifest).await?
        {
            payload = data;
        }
        Ok(StoredRecord { service, seq: message.seq, text: String::from_utf8_lossy(&payload).into_owned() })
    }
}
