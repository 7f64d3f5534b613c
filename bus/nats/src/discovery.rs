//! NATS service discovery: which processes run each service, and what each has done.
//!
//! It is for operators who have the services' credentials. It runs in the ledger account, so no agent can query it.
//! The library's own service type insists on queue groups, which a leader must not use, so the replies are made here.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use chrono::Utc;
use crewbus_protocol::{ServiceName, Timestamp, Workspace};
use futures_util::{StreamExt, stream::SelectAll};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::connections::ServiceConnections;

/// How long to wait for the first process to reply, and then for each further one.
const FIRST_REPLY_TIMEOUT: Duration = Duration::from_millis(1_500);
const NEXT_REPLY_TIMEOUT: Duration = Duration::from_millis(150);

/// What one process has done for one service of one workspace, since the process started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReplicaMetrics {
    pub leading: bool,
    pub takeovers: u64,
    pub requests: u64,
    pub refusals: u64,
    pub records: u64,
    pub record_bytes: u64,
    pub barriers: u64,
    /// The total time from sending each record or barrier to its acknowledgement.
    pub write_seconds: f64,
}

/// One replica's metrics, which its host writes and discovery reads.
#[derive(Clone, Default)]
pub(crate) struct SharedMetrics(Arc<Mutex<ReplicaMetrics>>);

impl SharedMetrics {
    pub fn lock(&self) -> MutexGuard<'_, ReplicaMetrics> {
        self.0.lock().expect("nothing panics while holding this lock")
    }
}

/// The metrics of all the replicas in this process. Clones share them.
#[derive(Clone, Default)]
pub struct MetricsRegistry(Arc<Mutex<MetricsByReplica>>);

type MetricsByReplica = BTreeMap<(ServiceName, Workspace), SharedMetrics>;

impl MetricsRegistry {
    /// Whether this process leads that service just now.
    pub fn is_leader(&self, service: ServiceName, workspace: &Workspace) -> bool {
        self.for_replica(service, workspace).lock().leading
    }

    pub(crate) fn for_replica(&self, service: ServiceName, workspace: &Workspace) -> SharedMetrics {
        self.lock().entry((service, workspace.clone())).or_default().clone()
    }

    fn for_service(&self, wanted: ServiceName) -> Vec<WorkspaceMetrics> {
        let mut found = Vec::new();
        for ((service, workspace), metrics) in self.lock().iter() {
            if *service == wanted {
                found.push(WorkspaceMetrics { workspace: workspace.clone(), metrics: metrics.lock().clone() });
            }
        }
        found
    }

    fn lock(&self) -> MutexGuard<'_, MetricsByReplica> {
        self.0.lock().expect("nothing panics while holding this lock")
    }
}

/// One service in one process, as its reply to `$SRV.STATS` describes it. The JSON names are those of NATS.
#[derive(Debug, Serialize, Deserialize)]
pub struct Instance {
    #[serde(rename = "id")]
    pub process_id: String,
    pub version: String,
    pub metadata: InstanceMetadata,
    #[serde(rename = "endpoints")]
    pub workspaces: Vec<WorkspaceMetrics>,
}

/// Which service an instance is, and where it runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceMetadata {
    pub service: ServiceName,
    pub host: String,
    pub pid: String,
}

/// An instance's metrics for one workspace.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkspaceMetrics {
    #[serde(rename = "name")]
    pub workspace: Workspace,
    #[serde(rename = "data")]
    pub metrics: ReplicaMetrics,
}

/// Answers `$SRV.PING`, `$SRV.INFO` and `$SRV.STATS` for one service, until the future is dropped.
pub async fn serve(
    connections: ServiceConnections,
    process_id: String,
    metadata: InstanceMetadata,
    registry: MetricsRegistry,
) -> Result<()> {
    let name = format!("crewbus-{}", metadata.service);
    let started = Utc::now();
    let mut queries = SelectAll::new();
    for subject in ["$SRV.*".to_owned(), format!("$SRV.*.{name}"), format!("$SRV.*.{name}.{process_id}")] {
        queries.push(connections.ledger.subscribe(subject).await?);
    }

    let responder = Responder { name, process_id, metadata, started, registry };
    while let Some(query) = queries.next().await {
        let Some(verb @ ("PING" | "INFO" | "STATS")) = query.subject.split('.').nth(1) else { continue };
        let Some(reply_to) = query.reply else { continue };
        if let Err(error) = connections.ledger.publish(reply_to, responder.reply(verb).to_string().into()).await {
            tracing::warn!("{} could not answer a discovery query: {error}", responder.name);
        }
    }
    Ok(())
}

struct Responder {
    name: String,
    process_id: String,
    metadata: InstanceMetadata,
    started: Timestamp,
    registry: MetricsRegistry,
}

impl Responder {
    fn reply(&self, verb: &str) -> Value {
        let service = self.metadata.service;
        let endpoints = if verb == "PING" { Vec::new() } else { self.endpoints() };
        json!({
            "type": format!("io.nats.micro.v1.{}_response", verb.to_lowercase()),
            "name": self.name,
            "id": self.process_id,
            "metadata": self.metadata,
            "version": env!("CARGO_PKG_VERSION"),
            "description": format!("The {service} service of crewbus"),
            "started": self.started,
            "endpoints": endpoints,
        })
    }

    /// Each workspace is shown as one of the service's endpoints.
    fn endpoints(&self) -> Vec<Value> {
        let service = self.metadata.service;
        let mut endpoints = Vec::new();
        for entry in self.registry.for_service(service) {
            let workspace = entry.workspace;
            let metrics = entry.metrics;
            endpoints.push(json!({
                "subject": workspace.command_wildcard(service),
                "name": workspace,
                "queue_group": "",
                "num_requests": metrics.requests,
                "num_errors": metrics.refusals,
                "last_error": "",
                "processing_time": 0,
                "average_processing_time": 0,
                "data": metrics,
            }));
        }
        endpoints
    }
}

/// Lists every instance that replies, ordered by service and then by process.
pub async fn list_instances(connections: &ServiceConnections) -> Result<Vec<Instance>> {
    let inbox = connections.ledger.new_inbox();
    let mut replies = connections.ledger.subscribe(inbox.clone()).await?;
    connections.ledger.publish_with_reply("$SRV.STATS", inbox, "".into()).await?;

    let mut found: Vec<Instance> = Vec::new();
    let mut reply_timeout = FIRST_REPLY_TIMEOUT;
    // A message with a status is the broker saying that nobody is subscribed.
    while let Ok(Some(reply)) = timeout(reply_timeout, replies.next()).await
        && reply.status.is_none()
    {
        match serde_json::from_slice(&reply.payload) {
            Ok(instance) => {
                found.push(instance);
                reply_timeout = NEXT_REPLY_TIMEOUT;
            }
            Err(error) => tracing::debug!("skipped a discovery reply that is not from a known service: {error}"),
        }
    }

    found.sort_by(|left, right| {
        (left.metadata.service, &left.process_id).cmp(&(right.metadata.service, &right.process_id))
    });
    Ok(found)
}
