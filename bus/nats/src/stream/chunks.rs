//! Stores data that is too large for one message: long records, snapshots and checkpoints.
//!
//! The chunks are written first, each on the subject `<prefix>.<hash>.<number>`. One further message, the manifest,
//! then commits them by the hash of the whole.

use anyhow::Result;
use bytes::Bytes;
use crewbus_protocol::{limits, sha256};
use crewbus_replica::WriteResult;
use serde::{Deserialize, Serialize};

use super::{LedgerStream, messages::rollup_headers};

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    /// This must stay the first field, since [`Manifest::parse`] recognises a manifest by it.
    #[serde(rename = "chunks")]
    chunk_count: usize,
    sha256: String,
    /// For a snapshot or a checkpoint, the sequence of the last record that it includes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
}

impl Manifest {
    /// Returns `None` if the payload is something else, such as a record that needed no chunks.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        if !payload.starts_with(br#"{"chunks":"#) {
            return None;
        }
        serde_json::from_slice(payload).ok()
    }

    pub fn to_bytes(&self) -> Bytes {
        serde_json::to_vec(self).expect("a manifest is plain data").into()
    }
}

pub(super) struct WrittenChunks {
    /// It is not stored yet.
    pub manifest: Manifest,
    pub first_seq: u64,
}

impl LedgerStream {
    /// Writes `data`, which must not be empty, in chunks. Writing the same data again replaces the earlier chunks.
    ///
    /// The error is the outcome of the first write that did not succeed.
    pub(super) async fn write_chunks(&self, prefix: &str, data: Bytes) -> Result<WrittenChunks, WriteResult> {
        let hash = sha256(&data);
        let mut seqs = Vec::new();
        for (number, chunk) in data.chunks(limits::MAX_PART_BYTES).enumerate() {
            let subject = self.chunk_subject(prefix, &hash, number);
            match self.write(subject, rollup_headers(), data.slice_ref(chunk)).await {
                WriteResult::StoredAt(seq) => seqs.push(seq),
                failure => return Err(failure),
            }
        }
        let manifest = Manifest { chunk_count: seqs.len(), sha256: hash, seq: None };
        Ok(WrittenChunks { manifest, first_seq: seqs[0] })
    }

    /// Returns the data that a manifest describes, or `None` if a chunk is missing or altered.
    pub(super) async fn read_chunks(&self, prefix: &str, manifest: &Manifest) -> Result<Option<Bytes>> {
        let mut data = Vec::new();
        for number in 0..manifest.chunk_count {
            let subject = self.chunk_subject(prefix, &manifest.sha256, number);
            let Some(chunk) = self.get_last(subject).await? else { return Ok(None) };
            data.extend(chunk.payload);
        }
        let is_intact = sha256(&data) == manifest.sha256;
        Ok(is_intact.then(|| data.into()))
    }

    fn chunk_subject(&self, prefix: &str, hash: &str, number: usize) -> String {
        self.subject(format!("{prefix}.{hash}.{number}"))
    }
}
