//! Things too large for one message: long records, and snapshots. The chunks go first, and one message commits them
//! by their hash.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use bytes::Bytes;
use crewbus_protocol::{ServiceName, limits, sha256};
use crewbus_replica::{Written, base::Base};
use serde::{Deserialize, Serialize};

use crate::{Stream, stream::replacing};

/// To replace an old snapshot the broker reads all that has been stored since, which can outlast one write's patience.
const TRIES: usize = 4;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    chunks: usize,
    sha256: String,
    /// For a snapshot or a base, the last record that it includes.
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
}

impl Manifest {
    pub fn to_bytes(&self) -> Bytes {
        serde_json::to_vec(self).expect("a manifest is plain data").into()
    }

    /// `None` if this is a record itself.
    pub fn read(payload: &[u8]) -> Option<Self> {
        payload.starts_with(br#"{"chunks":"#).then(|| serde_json::from_slice(payload).ok())?
    }
}

impl Stream {
    /// Also gives the sequence of the first chunk. Storing the same bytes again replaces them.
    pub(crate) async fn put_chunks(&self, shelf: &str, whole: Bytes) -> Result<(Manifest, u64), Written> {
        let (sha256, mut seqs) = (sha256(&whole), Vec::new());
        for (n, chunk) in whole.chunks(limits::PART_BYTES).enumerate() {
            match self.publish(self.subject(format!("{shelf}.{sha256}.{n}")), replacing(), whole.slice_ref(chunk)).await
            {
                Written::At(seq) => seqs.push(seq),
                failure => return Err(failure),
            }
        }
        Ok((Manifest { chunks: seqs.len(), sha256, seq: None }, seqs[0]))
    }

    /// `None` if a chunk is missing or altered.
    pub(crate) async fn get_chunks(&self, shelf: &str, manifest: &Manifest) -> Result<Option<Bytes>> {
        let mut whole = Vec::new();
        for n in 0..manifest.chunks {
            let Some(chunk) = self.last(self.subject(format!("{shelf}.{}.{n}", manifest.sha256))).await? else {
                return Ok(None);
            };
            whole.extend(chunk.payload);
        }
        Ok((sha256(&whole) == manifest.sha256).then(|| whole.into()))
    }

    /// Stores a snapshot or a base, and then removes the older ones.
    async fn put_latest(&self, shelf: String, seq: u64, text: String) -> Result<()> {
        let whole = Bytes::from(text);
        for _ in 0..TRIES {
            match self.put_with_manifest(&shelf, seq, whole.clone()).await {
                Ok(first) => return self.purge(self.subject(format!("{shelf}.*.*")), first).await,
                Err(Written::Refused(why)) => bail!("the broker says: {why}"),
                Err(_) => {}
            }
        }
        bail!("the broker did not answer in time")
    }

    /// Gives the sequence of the first chunk.
    async fn put_with_manifest(&self, shelf: &str, seq: u64, whole: Bytes) -> Result<u64, Written> {
        let (manifest, first) = self.put_chunks(shelf, whole).await?;
        match self.publish(self.subject(shelf), replacing(), Manifest { seq: Some(seq), ..manifest }.to_bytes()).await {
            Written::At(_) => Ok(first),
            failure => Err(failure),
        }
    }

    /// The newest on a shelf, if it is whole and its last record is in `seqs`.
    async fn get_latest(&self, shelf: String, seqs: RangeInclusive<u64>) -> Result<Option<String>> {
        let manifest =
            self.manifest(&shelf).await?.filter(|manifest| manifest.seq.is_some_and(|seq| seqs.contains(&seq)));
        let Some(manifest) = manifest else { return Ok(None) };
        Ok(self.get_chunks(&shelf, &manifest).await?.and_then(|whole| String::from_utf8(whole.into()).ok()))
    }

    async fn manifest(&self, shelf: &str) -> Result<Option<Manifest>> {
        Ok(self.last(self.subject(shelf)).await?.and_then(|kept| Manifest::read(&kept.payload)))
    }

    pub(crate) async fn put_snapshot(&self, service: ServiceName, seq: u64, text: String) -> Result<()> {
        self.put_latest(format!("{service}.snapshot"), seq, text).await
    }

    pub(crate) async fn get_snapshot(&self, service: ServiceName, seqs: RangeInclusive<u64>) -> Result<Option<String>> {
        self.get_latest(format!("{service}.snapshot"), seqs).await
    }

    pub async fn put_base(&self, service: ServiceName, base: &Base) -> Result<()> {
        self.put_latest(format!("{service}.base"), base.seq, serde_json::to_string(base)?).await
    }

    /// The last record of the service's base, or 0 if nothing has been archived.
    pub(crate) async fn base_seq(&self, service: ServiceName) -> Result<u64> {
        Ok(self.manifest(&format!("{service}.base")).await?.and_then(|manifest| manifest.seq).unwrap_or(0))
    }

    pub async fn get_base(&self, service: ServiceName) -> Result<Option<Base>> {
        Ok(self.get_latest(format!("{service}.base"), 0..=u64::MAX).await?.as_deref().map(Base::read).transpose()?)
    }
}
