//! Stores each service's latest snapshot and its checkpoint.
//!
//! A snapshot only shortens a start, and can be rebuilt from the records. A checkpoint stands in for records that have
//! been archived, so it is the only copy of their effects. Both are stored in chunks, with a manifest on the prefix's
//! own subject.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use bytes::Bytes;
use crewbus_protocol::ServiceName;
use crewbus_replica::{WriteResult, checkpoint::Checkpoint};

use super::{LedgerStream, chunks::Manifest, messages::rollup_headers};
use crate::retry::retry_while;

/// To replace an old snapshot, the broker reads all that has been stored since. That can outlast one write's timeout.
const MAX_SAVE_ATTEMPTS: usize = 4;

fn snapshot_prefix(service: ServiceName) -> String {
    format!("{service}.snapshot")
}

/// In subjects and in messages to users, a checkpoint is called a base.
fn checkpoint_prefix(service: ServiceName) -> String {
    format!("{service}.base")
}

/// Why a snapshot or a checkpoint was not saved.
enum SaveError {
    Refused(String),
    Unacknowledged,
}

impl From<WriteResult> for SaveError {
    fn from(failure: WriteResult) -> Self {
        match failure {
            WriteResult::Refused(reason) => Self::Refused(reason),
            _ => Self::Unacknowledged,
        }
    }
}

impl std::fmt::Display for SaveError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(reason) => write!(formatter, "the broker says: {reason}"),
            Self::Unacknowledged => formatter.write_str("the broker did not answer in time"),
        }
    }
}

impl LedgerStream {
    /// Saves a snapshot whose last record is `seq`.
    pub(crate) async fn save_snapshot(&self, service: ServiceName, seq: u64, text: String) -> Result<()> {
        self.save_latest(&snapshot_prefix(service), seq, text).await
    }

    /// Returns the service's snapshot, if it is intact and its last record is in `usable_seqs`.
    pub(crate) async fn load_snapshot(
        &self,
        service: ServiceName,
        usable_seqs: RangeInclusive<u64>,
    ) -> Result<Option<String>> {
        self.load_latest(&snapshot_prefix(service), usable_seqs).await
    }

    pub async fn save_checkpoint(&self, service: ServiceName, checkpoint: &Checkpoint) -> Result<()> {
        self.save_latest(&checkpoint_prefix(service), checkpoint.seq, serde_json::to_string(checkpoint)?).await
    }

    /// Returns the service's checkpoint, or `None` if it has none or its chunks are damaged.
    pub async fn load_checkpoint(&self, service: ServiceName) -> Result<Option<Checkpoint>> {
        match self.load_latest(&checkpoint_prefix(service), 0..=u64::MAX).await? {
            Some(text) => Ok(Some(Checkpoint::read(&text)?)),
            None => Ok(None),
        }
    }

    /// The sequence of the last record in the service's checkpoint, or 0 if nothing has been archived.
    pub(crate) async fn checkpoint_seq(&self, service: ServiceName) -> Result<u64> {
        let manifest = self.load_manifest(&checkpoint_prefix(service)).await?;
        Ok(manifest.and_then(|manifest| manifest.seq).unwrap_or(0))
    }

    /// Saves a snapshot or a checkpoint, and then removes the chunks of the older ones.
    async fn save_latest(&self, prefix: &str, seq: u64, text: String) -> Result<()> {
        let data = Bytes::from(text);
        let mut attempts = 0;
        let should_retry = |error: &SaveError| {
            attempts += 1;
            matches!(error, SaveError::Unacknowledged) && attempts < MAX_SAVE_ATTEMPTS
        };
        let activity = format!("saving {prefix}");
        match retry_while(&activity, || self.write_with_manifest(prefix, seq, data.clone()), should_retry).await {
            Ok(first_chunk_seq) => self.purge(self.subject(format!("{prefix}.*.*")), first_chunk_seq).await,
            Err(error) => bail!("{error}"),
        }
    }

    /// Returns the sequence of the first chunk.
    async fn write_with_manifest(&self, prefix: &str, seq: u64, data: Bytes) -> Result<u64, SaveError> {
        let mut chunks = self.write_chunks(prefix, data).await?;
        chunks.manifest.seq = Some(seq);
        match self.write(self.subject(prefix), rollup_headers(), chunks.manifest.to_bytes()).await {
            WriteResult::StoredAt(_) => Ok(chunks.first_seq),
            failure => Err(failure.into()),
        }
    }

    async fn load_latest(&self, prefix: &str, usable_seqs: RangeInclusive<u64>) -> Result<Option<String>> {
        let Some(manifest) = self.load_manifest(prefix).await? else { return Ok(None) };
        if !manifest.seq.is_some_and(|seq| usable_seqs.contains(&seq)) {
            return Ok(None);
        }
        let data = self.read_chunks(prefix, &manifest).await?;
        Ok(data.and_then(|data| String::from_utf8(data.into()).ok()))
    }

    async fn load_manifest(&self, prefix: &str) -> Result<Option<Manifest>> {
        let message = self.get_last(self.subject(prefix)).await?;
        Ok(message.and_then(|message| Manifest::parse(&message.payload)))
    }
}
