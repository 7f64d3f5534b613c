//! Starts the parts of each service, starts them again for each new workspace, and stops them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use crewbus_gateway::{GatewayOptions, Listener};
use crewbus_http::incoming::PublicUrl;
use crewbus_local::{home::Home, host_name};
use crewbus_nats::{
    ClientPool, HostContext, LedgerStream, ServiceConnections,
    discovery::{self, InstanceMetadata, MetricsRegistry},
    host_service,
};
use crewbus_protocol::{Refusal, ServiceName, Workspace, limits::Quotas};
use crewbus_replica::{ReplicaSettings, StatefulService};
use futures_util::FutureExt;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug_span};
use uuid::Uuid;

use super::{
    context::{Job, JobContext, ProcessContext, RouteContext},
    table::{ServiceParts, all_routes},
};
use crate::{
    http::HttpPort,
    settings::{self, JobSettings},
    startup::{await_leaders, ensure_home_tokens_with_retries, open_stream},
    tls::install_crypto_provider,
};

/// How often to look for workspaces that have been added.
const WORKSPACE_POLL_INTERVAL: Duration = Duration::from_secs(2);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// What to run in this process.
pub struct HostOptions {
    pub services: Vec<ServiceName>,
    /// The default workspace. It is created if it does not exist, and start-up waits only for this one.
    pub workspace: Workspace,
    pub home: Home,
    pub quotas: Quotas,
    /// The port on which to serve HTTP. It is present if the gateway is among the services.
    pub http: Option<HttpPort>,
}

/// The running services of this process.
pub struct ServiceHost {
    services: Vec<ServiceName>,
    process: Arc<ProcessContext>,
    replica_context: HostContext,
    default_stream: LedgerStream,
    served_workspaces: BTreeSet<Workspace>,
    /// Every replica and every job.
    tasks: JoinSet<Result<()>>,
}

impl ServiceHost {
    /// Starts the services. They may not answer until [`Self::wait_until_ready`] has returned.
    pub async fn start(connections: ServiceConnections, options: HostOptions) -> Result<Self> {
        let HostOptions { services, workspace, home, quotas, http } = options;
        install_crypto_provider();
        let public_url = public_url(http.as_ref())?;
        let default_stream = open_stream(&connections, &workspace).await?;

        let metrics = MetricsRegistry::default();
        let gateway_url = public_url.as_ref().map(|public_url| public_url.url.clone());
        let replica_context = HostContext {
            connections: connections.clone(),
            process_id: Uuid::new_v4().simple().to_string(),
            index_directory: home.join("index"),
            settings: ReplicaSettings { quotas, gateway_url, ..ReplicaSettings::default() },
            metrics: metrics.clone(),
            stop: CancellationToken::new(),
        };
        let settings = JobSettings::from_environment()?;
        let process = ProcessContext { connections, home, default_workspace: workspace, metrics, quotas, settings };
        let mut host = Self {
            services,
            process: Arc::new(process),
            replica_context,
            default_stream: default_stream.clone(),
            served_workspaces: BTreeSet::new(),
            tasks: JoinSet::new(),
        };

        host.start_process_jobs().await?;
        if let Some(http) = http
            && let Some(public_url) = public_url
        {
            host.start_gateway(http.listener, public_url);
        }
        host.serve_workspace(default_stream);
        host.serve_new_workspaces().await;
        Ok(host)
    }

    /// Waits until each of these services has a leader, in any process. If `access` is among them, it also makes sure
    /// that the home has the Chief's token. It fails if a service stops meanwhile.
    pub async fn wait_until_ready(&mut self) -> Result<()> {
        let process = self.process.clone();
        let stream = self.default_stream.clone();
        let services = self.services.clone();
        let become_ready = async {
            await_leaders(&process.connections, &stream, &services).await;
            if services.contains(&ServiceName::Access) {
                ensure_home_tokens_with_retries(&process.connections, &stream.workspace, &process.home).await?;
            }
            Ok(())
        };

        tokio::select! {
            result = become_ready => result,
            error = self.supervise() => Err(error),
        }
    }

    /// Serves each workspace that is added. It returns when a replica or a job ends, which is always a failure.
    pub async fn supervise(&mut self) -> anyhow::Error {
        loop {
            let Ok(ended) = timeout(WORKSPACE_POLL_INTERVAL, self.tasks.join_next()).await else {
                self.serve_new_workspaces().await;
                continue;
            };
            return match ended {
                Some(Ok(Err(error))) => error,
                Some(Err(panic)) => anyhow!("a service crashed: {panic}"),
                Some(Ok(Ok(()))) | None => anyhow!("a service lost its subscription"),
            };
        }
    }

    /// Stops the services. The leaders first finish the writes that they have begun, and hand over.
    pub async fn stop(mut self) {
        self.replica_context.stop.cancel();
        if timeout(STOP_TIMEOUT, self.drain()).await.is_err() {
            tracing::debug!("the services did not stop within {} s, and are dropped", STOP_TIMEOUT.as_secs());
        }
    }

    async fn drain(&mut self) {
        while let Some(ended) = self.tasks.join_next().await {
            if let Ok(Err(error)) = ended {
                tracing::debug!("while stopping: {error:#}");
            }
        }

        let connections = &self.process.connections;
        let (crew, ledger) = tokio::join!(connections.crew.flush(), connections.ledger.flush());
        if let Err(error) = crew.and(ledger) {
            tracing::debug!("the last messages may not have reached the broker: {error}");
        }
    }

    /// Starts what each service runs once in the process: its own job, if it has one, and its answers to discovery.
    async fn start_process_jobs(&mut self) -> Result<()> {
        for service in self.services.clone() {
            if let Some(start) = ServiceParts::of(service).process_job {
                let job = start(self.process.clone()).await?;
                self.spawn_job(service, job);
            }

            let connections = self.process.connections.clone();
            let process_id = self.replica_context.process_id.clone();
            let metadata = InstanceMetadata { service, host: host_name(), pid: std::process::id().to_string() };
            let discovery = discovery::serve(connections, process_id, metadata, self.process.metrics.clone());
            self.spawn_job(service, discovery.boxed());
        }
        Ok(())
    }

    fn start_gateway(&mut self, listener: Listener, public_url: PublicUrl) {
        let connections = self.process.connections.clone();
        let clients = ClientPool::new(connections.endpoint.clone());
        let other_routes = all_routes(&RouteContext { process: &self.process, clients: clients.clone(), public_url });

        let stream = self.default_stream.clone();
        let serving = crewbus_gateway::serve(GatewayOptions { listener, connections, stream, clients, other_routes });
        self.spawn_job(ServiceName::Gateway, async { Ok(serving.await?) }.boxed());
    }

    /// Starts each service's replica and jobs for one workspace.
    fn serve_workspace(&mut self, stream: LedgerStream) {
        self.served_workspaces.insert(stream.workspace.clone());
        for service in self.services.clone() {
            let parts = ServiceParts::of(service);
            if let Some(rules) = parts.rules {
                self.spawn_replica(rules, stream.clone());
            }
            for make_job in parts.workspace_jobs {
                let job = make_job(JobContext { process: self.process.clone(), service, stream: stream.clone() });
                let span = debug_span!("job", workspace = %stream.workspace, %service);
                self.spawn_job(service, job.instrument(span).boxed());
            }
        }
    }

    async fn serve_new_workspaces(&mut self) {
        // This fails while the broker restarts. `supervise` tries again soon.
        if let Err(error) = self.try_serve_new_workspaces().await {
            tracing::debug!("cannot look for new workspaces: {error:#}");
        }
    }

    async fn try_serve_new_workspaces(&mut self) -> Result<()> {
        let ledger = self.process.connections.ledger.clone();
        for workspace in LedgerStream::list_workspaces(&ledger).await? {
            if !self.served_workspaces.contains(&workspace)
                && let Some(stream) = LedgerStream::find(&ledger, &workspace).await?
            {
                self.serve_workspace(stream);
            }
        }
        Ok(())
    }

    /// A replica watches for the stop itself, since it has writes to finish first.
    fn spawn_replica(&mut self, rules: StatefulService, stream: LedgerStream) {
        let failure = format!("the {} service of {} stopped", rules.name, stream.workspace);
        let replica = host_service(rules, self.replica_context.clone(), stream);
        self.tasks.spawn(async { replica.await.context(failure) });
    }

    /// A job has no state, so it is simply dropped at the stop.
    fn spawn_job(&mut self, service: ServiceName, job: Job) {
        let stop = self.replica_context.stop.clone();
        self.tasks.spawn(async move {
            match stop.run_until_cancelled(job).await {
                Some(result) => result.with_context(|| format!("the {service} service stopped")),
                None => Ok(()),
            }
        });
    }
}

/// The address at which others reach the gateway: the configured one, or else that of this process's own port.
fn public_url(http: Option<&HttpPort>) -> Result<Option<PublicUrl>, Refusal> {
    if let Some(url) = settings::public_url()? {
        return Ok(Some(PublicUrl { url, is_configured: true }));
    }
    Ok(http.map(|http| PublicUrl { url: http.url.clone(), is_configured: false }))
}
