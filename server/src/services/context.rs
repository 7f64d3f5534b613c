//! What a service's jobs and HTTP routes are given.

use std::sync::Arc;

use anyhow::Result;
use crewbus_http::{incoming::PublicUrl, outgoing::OutgoingClient};
use crewbus_local::home::Home;
use crewbus_nats::{Client, ClientPool, LedgerStream, ServiceConnections, discovery::MetricsRegistry};
use crewbus_protocol::{ServiceName, Workspace, limits::Quotas};
use futures_util::future::BoxFuture;

use crate::settings::JobSettings;

/// Background work that has no state of its own. It should run until it is dropped, so even `Ok` counts as a failure.
pub type Job = BoxFuture<'static, Result<()>>;

/// What all the services of this process share.
pub struct ProcessContext {
    pub connections: ServiceConnections,
    pub home: Home,
    /// The workspace that `CREWBUS_WORKSPACE` names. It is used where a request does not imply another.
    pub default_workspace: Workspace,
    pub metrics: MetricsRegistry,
    pub quotas: Quotas,
    pub settings: JobSettings,
}

/// What a job for one workspace is given.
pub struct JobContext {
    pub process: Arc<ProcessContext>,
    /// The service that the job belongs to.
    pub service: ServiceName,
    pub stream: LedgerStream,
}

/// What a service's HTTP routes are given. They serve every workspace, since each caller's token names its own.
pub struct RouteContext<'a> {
    pub process: &'a ProcessContext,
    pub clients: ClientPool,
    pub public_url: PublicUrl,
}

impl ProcessContext {
    /// An HTTP client that can send the workspace's stored credentials.
    pub fn outgoing_client(&self, workspace: &Workspace) -> OutgoingClient {
        OutgoingClient::new(self.home.credentials(workspace))
    }

    /// The settings that the A2A adapter's job and its routes both need.
    pub fn a2a_settings(&self, workspace: &Workspace) -> crewbus_a2a::Setting {
        crewbus_a2a::Setting {
            http: self.outgoing_client(workspace),
            allowed: self.settings.push_allowlist.clone(),
            seal: crewbus_a2a::Seal::new(&self.connections.credentials),
        }
    }
}

impl JobContext {
    pub fn workspace(&self) -> &Workspace {
        &self.stream.workspace
    }

    /// A client that calls the bus as the job's service.
    pub async fn service_client(&self) -> Result<Client> {
        self.process.connections.service_client(self.workspace(), self.service).await
    }
}
