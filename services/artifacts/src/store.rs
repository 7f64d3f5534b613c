//! One workspace's object store, which is created when it is first written to.
//!
//! Objects go when they are old, or when the store is too large. The broker could enforce that size itself, but it would
//! then reserve all of it at once, and refuse the store on a small disk.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use async_nats::jetstream::{
    self, ErrorCode,
    context::GetStreamErrorKind,
    object_store::{InfoErrorKind, ObjectInfo, ObjectMetadata, ObjectStore},
    stream::{Config, DiscardPolicy, Info, LastRawMessageErrorKind, StorageType, Stream},
};
use crewbus_nats::LedgerStream;
use crewbus_protocol::limits::{KIB, MIB};
use tokio::sync::OnceCell;

const RETENTION: Duration = Duration::from_secs(30 * 24 * 3_600);
/// Past this size, the oldest objects go.
const MAX_STORE_BYTES: u64 = 2_048 * MIB as u64;
/// An operator can set another size under this key of the stream's metadata, just as `max_age` sets another retention.
const MAX_BYTES_KEY: &str = "crewbus.max_bytes";
/// The size is looked at each time that this much has been written.
const BYTES_BETWEEN_TRIMS: u64 = 16 * MIB as u64;
/// Each step of a trim removes about one part in this many of the store's history.
const TRIM_STEPS: u64 = 20;
/// It is more than any object, so each is a single chunk, and is read without a consumer.
const CHUNK_BYTES: usize = 768 * KIB;
/// A read is tried again if the object is replaced in the middle of it.
const MAX_READ_TRIES: usize = 5;

pub struct Store {
    jetstream: jetstream::Context,
    bucket_name: String,
    /// It begins each object's name, since another ledger may once have had the same task ids.
    ledger_id: String,
    replicas: usize,
    bucket: OnceCell<Bucket>,
    bytes_since_trim: AtomicU64,
}

struct Bucket {
    objects: ObjectStore,
    stream: Stream,
}

impl Store {
    pub fn new(nats: async_nats::Client, ledger: &LedgerStream) -> Self {
        Self {
            jetstream: jetstream::new(nats),
            bucket_name: format!("CREWBUS_{}", ledger.workspace),
            ledger_id: ledger.ledger_id().to_owned(),
            replicas: ledger.replicas(),
            bucket: OnceCell::new(),
            bytes_since_trim: AtomicU64::new(BYTES_BETWEEN_TRIMS),
        }
    }

    pub async fn contains(&self, name: &str) -> Result<bool> {
        let Some(bucket) = self.existing_bucket().await? else { return Ok(false) };
        Ok(self.info(bucket, name).await?.is_some())
    }

    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(bucket) = self.existing_bucket().await? else { return Ok(None) };
        for _ in 0..MAX_READ_TRIES {
            let Some(info) = self.info(bucket, name).await? else { break };
            let chunk_subject = format!("$O.{}.C.{}", self.bucket_name, info.nuid);
            match bucket.stream.get_last_raw_message_by_subject(&chunk_subject).await {
                Ok(chunk) => return Ok(Some(chunk.payload.into())),
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }

    pub async fn put(&self, name: &str, mut content: &[u8]) -> Result<()> {
        let bucket = self.bucket.get_or_try_init(|| self.open_or_create()).await?;
        if self.bytes_since_trim.fetch_add(content.len() as u64, Relaxed) >= BYTES_BETWEEN_TRIMS {
            self.bytes_since_trim.store(0, Relaxed);
            trim(&bucket.stream).await?;
        }
        let metadata =
            ObjectMetadata { name: self.full_name(name), chunk_size: Some(CHUNK_BYTES), ..ObjectMetadata::default() };
        bucket.objects.put(metadata, &mut content).await?;
        Ok(())
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}/{name}", self.ledger_id)
    }

    fn stream_name(&self) -> String {
        format!("OBJ_{}", self.bucket_name)
    }

    async fn info(&self, bucket: &Bucket, name: &str) -> Result<Option<ObjectInfo>> {
        match bucket.objects.info(self.full_name(name)).await {
            Ok(info) => Ok(Some(info).filter(|info| !info.deleted)),
            Err(error) if error.kind() == InfoErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn existing_bucket(&self) -> Result<Option<&Bucket>> {
        if !self.bucket.initialized()
            && let Err(error) = self.jetstream.get_stream(self.stream_name()).await
        {
            return match error.kind() {
                GetStreamErrorKind::JetStream(cause) if cause.error_code() == ErrorCode::STREAM_NOT_FOUND => Ok(None),
                _ => Err(error.into()),
            };
        }
        Ok(Some(self.bucket.get_or_try_init(|| self.open_or_create()).await?))
    }

    /// It is an ordinary bucket, except that it allows no direct gets. In a cluster those may be stale, and an append
    /// that built on one would lose lines. A bucket that exists is never reconfigured.
    async fn open_or_create(&self) -> Result<Bucket> {
        let bucket_name = &self.bucket_name;
        let config = Config {
            name: self.stream_name(),
            subjects: vec![format!("$O.{bucket_name}.C.>"), format!("$O.{bucket_name}.M.>")],
            max_age: RETENTION,
            storage: StorageType::File,
            num_replicas: self.replicas,
            discard: DiscardPolicy::New,
            allow_rollup: true,
            allow_direct: false,
            ..Config::default()
        };
        let stream = self.jetstream.get_or_create_stream(config).await?;
        Ok(Bucket { objects: self.jetstream.get_object_store(bucket_name).await?, stream })
    }
}

/// Removes the oldest messages, until the stream is no larger than its limit.
async fn trim(stream: &Stream) -> Result<()> {
    loop {
        let Info { config, state, .. } = stream.get_info().await?;
        let chosen_limit = config.metadata.get(MAX_BYTES_KEY).and_then(|text| text.parse().ok());
        let max_bytes = chosen_limit.unwrap_or(MAX_STORE_BYTES);
        if state.bytes <= max_bytes {
            return Ok(());
        }
        let step = (state.last_sequence - state.first_sequence) / TRIM_STEPS + 1;
        tracing::info!("the artifacts take {} bytes, so the oldest are removed", state.bytes);
        stream.purge().sequence(state.first_sequence + step).await?;
    }
}
