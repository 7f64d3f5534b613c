//! A set of services in this process, for every workspace of the broker. They talk over NATS even to each other.

use std::{collections::BTreeSet, num::NonZeroU8, time::Duration};

use anyhow::{Context, Result, anyhow};
use crewbus_access::{callout, evict};
use crewbus_gateway::{Port, probe};
use crewbus_http::{UrlAllowlist, incoming::PublicUrl, outgoing::OutgoingClient, while_leading};
use crewbus_local::{home::Home, host_name};
use crewbus_nats::{
    Client, ClientPool, HostContext, LedgerStream, ServiceConnections,
    discovery::{self, InstanceMetadata, MetricsRegistry},
    has_leader, host_service,
};
use crewbus_protocol::{Name, Refusal, ServiceName, Workspace, access::Issue, token::Token};
use crewbus_providers::Providers;
use crewbus_replica::{ReplicaSettings, StatefulService};
use futures_util::FutureExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    bus::{settings::public_url, tls},
    commands::operator::notify,
};

const POLL: Duration = Duration::from_millis(10);
/// How soon a new workspace is served.
const LOOK_FOR_WORKSPACES: Duration = Duration::from_secs(2);
/// How long a cluster that is starting may take to elect its leaders.
const ELECTION: Duration = Duration::from_secs(60);
const STOP_WITHIN: Duration = Duration::from_secs(5);
const CASES_AT_ONCE: NonZeroU8 = NonZeroU8::new(4).unwrap();

/// The services that keep state in the ledger.
const STATEFUL_SERVICES: [fn() -> StatefulService; 15] = [
    crewbus_a2a::service,
    crewbus_access::service,
    crewbus_conversation::service,
    crewbus_delegation::service,
    crewbus_escalation::service,
    crewbus_eval::service,
    crewbus_lease::service,
    crewbus_mail::service,
    crewbus_memory::service,
    crewbus_ofp::service,
    crewbus_prompts::service,
    crewbus_registry::service,
    crewbus_status::service,
    crewbus_tools::service,
    crewbus_usage::service,
];

pub fn stateful_service(name: ServiceName) -> Option<StatefulService> {
    STATEFUL_SERVICES.iter().map(|service| service()).find(|service| service.name == name)
}

pub struct Services {
    names: Vec<ServiceName>,
    hosting: HostContext,
    home: Home,
    /// That of `CREWBUS_WORKSPACE`.
    own: LedgerStream,
    workspaces: BTreeSet<Workspace>,
    probes: Option<UrlAllowlist>,
    pushes: UrlAllowlist,
    cases_at_once: NonZeroU8,
    tasks: JoinSet<Result<()>>,
}

/// The workspace's stream, made if need be, once the broker is able to say.
pub async fn open_stream(links: &ServiceConnections, workspace: &Workspace) -> Result<LedgerStream> {
    let deadline = Instant::now() + ELECTION;
    loop {
        match LedgerStream::find_or_create(&links.ledger, workspace, links.credentials.replicas).await {
            Err(_) if Instant::now() < deadline => sleep(25 * POLL).await,
            stream => return stream,
        }
    }
}

impl Services {
    /// The gateway runs if it is given a port.
    pub async fn start(
        names: Vec<ServiceName>,
        links: ServiceConnections,
        workspace: &Workspace,
        settings: ReplicaSettings,
        home: &Home,
        http: Option<(Port, String)>,
    ) -> Result<Self> {
        let (http, http_url) = http.unzip();
        let given_origin = public_url()?.map(|url| PublicUrl { url, is_configured: true });
        let origin = given_origin.or(http_url.map(|url| PublicUrl { url, is_configured: false }));
        let settings = ReplicaSettings { gateway_url: origin.as_ref().map(|origin| origin.url.clone()), ..settings };
        let (own, process) = (open_stream(&links, workspace).await?, uuid::Uuid::new_v4().simple().to_string());
        let (index_directory, meters, stop) =
            (home.join("index"), MetricsRegistry::default(), CancellationToken::new());
        let hosting = HostContext {
            connections: links.clone(),
            process_id: process.clone(),
            index_directory,
            settings,
            metrics: meters.clone(),
            stop,
        };
        let mut services = Self {
            names: names.clone(),
            hosting,
            home: home.clone(),
            own: own.clone(),
            workspaces: BTreeSet::new(),
            probes: crewbus_local::environment::parse_variable("CREWBUS_PROBE")?,
            pushes: crewbus_local::environment::parse_variable("CREWBUS_A2A_PUSH")?.unwrap_or_default(),
            cases_at_once: crewbus_local::environment::parse_variable("CREWBUS_EVAL_CONCURRENCY")?
                .unwrap_or(CASES_AT_ONCE),
            tasks: JoinSet::new(),
        };
        if names.contains(&ServiceName::Access) {
            services.spawn(ServiceName::Access, callout::listen(links.clone(), workspace.clone()).await?);
        }
        for service in names {
            let place = InstanceMetadata { service, host: host_name(), pid: std::process::id().to_string() };
            services.spawn(service, discovery::serve(links.clone(), process.clone(), place, meters.clone()));
        }
        if let Some((port, origin)) = http.zip(origin) {
            let callers = ClientPool::new(links.endpoint.clone());
            let setting = services.a2a_setting(workspace);
            let adapters = crewbus_mcp::http::routes(callers.clone())
                .merge(crewbus_dashboard::routes(callers.clone()))
                .merge(crewbus_a2a::routes(links.clone(), workspace.clone(), callers.clone(), origin, setting))
                .merge(crewbus_ofp::routes(callers.clone()));
            let serving = crewbus_gateway::serve(port, links, own.clone(), callers, adapters);
            services.spawn(ServiceName::Gateway, serving.map(|served| Ok(served?)));
        }
        services.serve(own);
        _ = services.serve_new_workspaces().await;
        Ok(services)
    }

    fn serve(&mut self, stream: LedgerStream) {
        self.workspaces.insert(stream.workspace.clone());
        for name in self.names.clone() {
            let (links, stream, workspace) =
                (self.hosting.connections.clone(), stream.clone(), stream.workspace.clone());
            if let Some(rules) = stateful_service(name) {
                let hosted = host_service(rules, self.hosting.clone(), stream.clone());
                let workspace = workspace.clone();
                self.tasks.spawn(async move {
                    hosted.await.with_context(|| format!("the {name} service of {workspace} stopped"))
                });
            }
            match name {
                ServiceName::Access => self.spawn(name, evict::watch(links, stream)),
                ServiceName::Escalation => {
                    self.spawn(name, notify::watch(links, workspace, self.home.clone(), self.hosting.metrics.clone()));
                }
                ServiceName::Invoker => {
                    let credentials = self.home.credentials(&workspace);
                    tls::install_provider();
                    self.spawn(
                        name,
                        crewbus_invoker::serve(links, workspace, self.hosting.settings.quotas, credentials),
                    );
                }
                ServiceName::Runner => {
                    let (providers, quotas) =
                        (Providers::new(self.home.join("providers.toml")), self.hosting.settings.quotas);
                    tls::install_provider();
                    self.spawn(
                        name,
                        crewbus_runner::serve(
                            links,
                            workspace,
                            quotas,
                            providers.into(),
                            self.cases_at_once.get().into(),
                        ),
                    );
                }
                ServiceName::A2a => {
                    let setting = self.a2a_setting(&workspace);
                    self.spawn_beside_leader(name, workspace, move |own| crewbus_a2a::attend(own, setting.clone()));
                }
                ServiceName::Ofp => {
                    let http = OutgoingClient::new(self.home.credentials(&workspace));
                    self.spawn_beside_leader(name, workspace, move |own| crewbus_ofp::carry(own, http.clone()));
                }
                ServiceName::Ledger => {
                    self.spawn(name, crewbus_nats::ledger_service::serve(links, stream, self.hosting.settings.quotas))
                }
                ServiceName::Gateway => {
                    if let Some(allowed) = self.probes.clone() {
                        self.spawn(name, async move {
                            Ok(probe::watch(links.service_client(&workspace, name).await?, allowed).await?)
                        });
                    }
                }
                _ => {}
            }
        }
    }

    async fn serve_new_workspaces(&mut self) -> Result<()> {
        let ledger = self.hosting.connections.ledger.clone();
        for workspace in LedgerStream::list_workspaces(&ledger).await? {
            if !self.workspaces.contains(&workspace)
                && let Some(stream) = LedgerStream::find(&ledger, &workspace).await?
            {
                self.serve(stream);
            }
        }
        Ok(())
    }

    /// Runs a part that has no state, and so needs no time to stop.
    fn spawn(&mut self, name: ServiceName, part: impl Future<Output = Result<()>> + Send + 'static) {
        let stop = self.hosting.stop.clone();
        self.tasks.spawn(async move {
            stop.run_until_cancelled(part)
                .await
                .unwrap_or(Ok(()))
                .with_context(|| format!("the {name} service stopped"))
        });
    }

    /// Runs an adapter's jobs, as that adapter, whenever this process leads it.
    fn spawn_beside_leader<Jobs: Future<Output: Send> + Send>(
        &mut self,
        name: ServiceName,
        workspace: Workspace,
        jobs: impl Fn(Client) -> Jobs + Send + Sync + 'static,
    ) {
        let (links, meters) = (self.hosting.connections.clone(), self.hosting.metrics.clone());
        tls::install_provider();
        self.spawn(name, async move {
            let own = links.service_client(&workspace, name).await?;
            while_leading(&meters, name, &workspace, || jobs(own.clone())).await
        });
    }

    fn a2a_setting(&self, workspace: &Workspace) -> crewbus_a2a::Setting {
        let (http, seal) = (
            OutgoingClient::new(self.home.credentials(workspace)),
            crewbus_a2a::Seal::new(&self.hosting.connections.credentials),
        );
        crewbus_a2a::Setting { http, allowed: self.pushes.clone(), seal }
    }

    /// Returns once each of these services has a leader somewhere and, if access is among them, the Chief a token.
    pub async fn ready(&mut self, home: &Home) -> Result<()> {
        let (links, stream, names) = (self.hosting.connections.clone(), self.own.clone(), self.names.clone());
        let ready = async {
            await_leaders(&links, &stream, &names).await;
            while names.contains(&ServiceName::Access)
                && let Err(error) = admit_chief(&links, &stream.workspace, home).await
            {
                if !error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code.is_transient()) {
                    return Err(error);
                }
            }
            Ok(())
        };
        tokio::select! {
            result = ready => result,
            error = self.supervise() => Err(error),
        }
    }

    /// Serves each workspace that is added, until a service stops of its own accord, which is always a fault.
    pub async fn supervise(&mut self) -> anyhow::Error {
        loop {
            match timeout(LOOK_FOR_WORKSPACES, self.tasks.join_next()).await {
                Ok(Some(Ok(Err(error)))) => return error,
                Ok(Some(Err(panic))) => return anyhow!("a service crashed: {panic}"),
                Ok(_) => return anyhow!("a service lost its subscription"),
                Err(_) => _ = self.serve_new_workspaces().await,
            }
        }
    }

    /// Lets the leaders finish the writes that they have begun, and hand over.
    pub async fn stop(mut self) {
        self.hosting.stop.cancel();
        let drained = async {
            while self.tasks.join_next().await.is_some() {}
            _ = tokio::join!(self.hosting.connections.crew.flush(), self.hosting.connections.ledger.flush());
        };
        _ = timeout(STOP_WITHIN, drained).await;
    }
}

pub async fn await_leaders(links: &ServiceConnections, stream: &LedgerStream, names: &[ServiceName]) {
    for service in ServiceName::stateful().filter(|service| names.contains(service)) {
        while !has_leader(links, stream, service).await {
            sleep(POLL).await;
        }
    }
}

/// Gives the home the Chief's token, and the one that enrols sessions. Whoever has the services' credentials may be
/// the Chief, so a missing or revoked token is simply replaced.
pub async fn admit_chief(links: &ServiceConnections, workspace: &Workspace, home: &Home) -> Result<()> {
    let access = links.service_client(workspace, ServiceName::Access).await?;
    for name in [Name::chief(), Name::enroller()] {
        if let Some(token) = home.token(workspace, &name)
            && access.authenticate(&token).await?.is_some()
        {
            continue;
        }
        let token = Token::generate(workspace.clone(), name.clone());
        access.call(&Issue { name, token_hash: token.hash(), roles: Vec::new(), agent_ids: Vec::new() }).await?;
        home.save_token(&token)?;
    }
    Ok(())
}
