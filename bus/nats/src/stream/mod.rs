//! A workspace's ledger on JetStream: one stream, in which each service has one subject for its records.
//!
//! This file finds, creates and purges streams. The others build on each other in this order: `messages`, `chunks`,
//! `snapshots`, `records`, `restore`.

mod chunks;
mod messages;
mod records;
mod restore;
mod snapshots;

use std::{collections::HashMap, fmt::Display, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::{
    self, ContextBuilder, ErrorCode,
    context::GetStreamErrorKind,
    response::Response,
    stream::{Config, DiscardPolicy, Info, RetentionPolicy, StorageType},
};
use crewbus_protocol::Workspace;
use futures_util::{FutureExt, future::BoxFuture};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

pub use self::restore::StreamRestorer;

const STREAM_NAME_PREFIX: &str = "CREWBUS_";
/// The key, in a stream's metadata, of the ledger's id.
const LEDGER_ID_KEY: &str = "crewbus.id";
/// For calls to JetStream's API about one stream.
const API_TIMEOUT: Duration = Duration::from_secs(2);
/// The least that a broker allows. None of our writes has a message id, yet a broker that starts reads this much of the
/// past to look for them.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

/// The stream that holds one workspace's ledger.
#[derive(Clone)]
pub struct LedgerStream {
    pub workspace: Workspace,
    nats: async_nats::Client,
    /// Behind an `Arc`, because the stream is cloned for every write.
    shared: Arc<Shared>,
}

struct Shared {
    jetstream: jetstream::Context,
    handle: jetstream::stream::Stream,
    ledger_id: String,
}

impl LedgerStream {
    /// Returns the workspace's stream, if it has one.
    pub fn find<'a>(nats: &'a async_nats::Client, workspace: &'a Workspace) -> BoxFuture<'a, Result<Option<Self>>> {
        async move {
            let jetstream = jetstream_context(nats);
            match jetstream.get_stream(stream_name(workspace)).await {
                Ok(handle) => Self::new(workspace, jetstream, handle).map(Some),
                Err(error) if is_not_found(error.kind()) => Ok(None),
                Err(error) => Err(api_error("look up the ledger's stream", error)),
            }
        }
        .boxed()
    }

    /// Returns the workspace's stream, and creates it if there is none. An existing stream is never reconfigured.
    pub fn find_or_create<'a>(
        nats: &'a async_nats::Client,
        workspace: &'a Workspace,
        replicas: u8,
    ) -> BoxFuture<'a, Result<Self>> {
        async move {
            if let Some(stream) = Self::find(nats, workspace).await? {
                return Ok(stream);
            }

            let jetstream = jetstream_context(nats);
            match jetstream.create_stream(new_stream_config(workspace, replicas)).await {
                Ok(handle) => Self::new(workspace, jetstream, handle),
                // Another process may have created it first.
                Err(error) => {
                    Self::find(nats, workspace).await?.ok_or_else(|| api_error("create the ledger's stream", error))
                }
            }
        }
        .boxed()
    }

    fn new(workspace: &Workspace, jetstream: jetstream::Context, handle: jetstream::stream::Stream) -> Result<Self> {
        let config = &handle.cached_info().config;
        let ledger_id = config.metadata.get(LEDGER_ID_KEY).cloned();
        let ledger_id = ledger_id.with_context(|| format!("the stream {} was not made by crewbus", config.name))?;
        let nats = jetstream.client();
        Ok(Self { workspace: workspace.clone(), nats, shared: Arc::new(Shared { jetstream, handle, ledger_id }) })
    }

    /// Lists the workspaces that have a ledger on the broker.
    pub async fn list_workspaces(nats: &async_nats::Client) -> Result<Vec<Workspace>> {
        let names = ledger_stream_names(nats).await?;
        Ok(names.iter().filter_map(|name| name.strip_prefix(STREAM_NAME_PREFIX)?.parse().ok()).collect())
    }

    /// The sequence of the stream's last message.
    pub async fn last_seq(&self) -> Result<u64> {
        Ok(self.info().await?.state.last_sequence)
    }

    /// A subject for messages between services, such as beacons and probes. Nothing sent on it is stored.
    pub fn internal_subject(&self, purpose: &str, service: impl Display) -> String {
        format!("bus.{}.{purpose}.{service}", self.workspace)
    }

    /// Distinguishes this ledger from any other that has had the same name.
    pub fn ledger_id(&self) -> &str {
        &self.shared.ledger_id
    }

    /// How many of the broker's nodes have a copy of the ledger.
    pub fn replicas(&self) -> usize {
        self.shared.handle.cached_info().config.num_replicas
    }

    /// Fetches the stream's current configuration and state.
    pub(crate) fn info(&self) -> BoxFuture<'_, Result<Info>> {
        async { self.shared.handle.get_info().await.map_err(|error| api_error("describe the ledger's stream", error)) }
            .boxed()
    }

    fn name(&self) -> &str {
        &self.shared.handle.cached_info().config.name
    }

    /// A subject inside the stream.
    fn subject(&self, suffix: impl Display) -> String {
        ledger_subject(&self.workspace, suffix)
    }

    /// Removes the messages that match `filter` and have a sequence below `before_seq`.
    async fn purge(&self, filter: String, before_seq: u64) -> Result<()> {
        let purged = self.shared.handle.purge().filter(filter).sequence(before_seq).await;
        purged.map_err(|error| api_error("remove old messages", error))?;
        Ok(())
    }
}

fn jetstream_context(nats: &async_nats::Client) -> jetstream::Context {
    ContextBuilder::new().timeout(API_TIMEOUT).build(nats.clone())
}

fn stream_name(workspace: &Workspace) -> String {
    format!("{STREAM_NAME_PREFIX}{workspace}")
}

fn ledger_subject(workspace: &Workspace, suffix: impl Display) -> String {
    format!("ledger.{workspace}.{suffix}")
}

/// The limits that are left at zero are unlimited, so nothing ever expires.
fn new_stream_config(workspace: &Workspace, replicas: u8) -> Config {
    Config {
        name: stream_name(workspace),
        subjects: vec![ledger_subject(workspace, ">")],
        storage: StorageType::File,
        num_replicas: replicas.into(),
        retention: RetentionPolicy::Limits,
        discard: DiscardPolicy::New,
        allow_direct: true,
        allow_rollup: true,
        deny_delete: true,
        duplicate_window: DUPLICATE_WINDOW,
        metadata: HashMap::from([(LEDGER_ID_KEY.to_owned(), Uuid::new_v4().to_string())]),
        ..Config::default()
    }
}

/// The library's `stream_names` cannot filter by subject. It would also list a stream that only has a name like ours,
/// such as an operator's mirror of a ledger.
fn ledger_stream_names(nats: &async_nats::Client) -> BoxFuture<'_, Result<Vec<String>>> {
    #[derive(Deserialize)]
    struct Page {
        total: usize,
        streams: Option<Vec<String>>,
    }

    async {
        let jetstream = jetstream::new(nats.clone());
        let mut names = Vec::new();
        loop {
            let query = json!({ "subject": "ledger.>", "offset": names.len() });
            let page: Page = check_response("list the streams", jetstream.request("STREAM.NAMES", &query).await)?;
            let more_names = page.streams.unwrap_or_default();
            let is_empty = more_names.is_empty();
            names.extend(more_names);
            if is_empty || names.len() >= page.total {
                return Ok(names);
            }
        }
    }
    .boxed()
}

fn is_not_found(kind: GetStreamErrorKind) -> bool {
    matches!(kind, GetStreamErrorKind::JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND)
}

fn check_response<T>(action: &str, response: Result<Response<T>, impl Display>) -> Result<T> {
    match response.map_err(|error| api_error(action, error))? {
        Response::Ok(value) => Ok(value),
        Response::Err { error } => Err(api_error(action, error)),
    }
}

/// The library's errors already print their causes, so keeping one as a source would print those twice.
fn api_error(action: &str, error: impl Display) -> anyhow::Error {
    anyhow!("JetStream did not {action}: {error}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A new version of the library could change a default, and with it what the ledger keeps.
    #[test]
    fn a_new_stream_has_no_limits_and_allows_no_deletion() {
        let config = new_stream_config(&Workspace::default(), 3);
        let expected = json!({
            "name": "CREWBUS_main",
            "subjects": ["ledger.main.>"],
            "storage": "file",
            "num_replicas": 3,
            "retention": "limits",
            "discard": "new",
            "allow_direct": true,
            "allow_rollup_hdrs": true,
            "deny_delete": true,
            "duplicate_window": 100_000_000,
            "metadata": { "crewbus.id": config.metadata[LEDGER_ID_KEY] },
            // The broker reads these as it would if they were absent.
            "max_age": 0,
            "max_bytes": 0,
            "max_consumers": 0,
            "max_msgs": 0,
            "max_msgs_per_subject": 0,
            "consumer_limits": null,
        });
        assert_eq!(json!(config), expected);
    }
}
