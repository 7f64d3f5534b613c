//! Runs a whole bus on this machine: the home's own broker, and every service in this process.

use std::net::TcpListener;

use anyhow::{Context, Result};
use crewbus_exec::Interrupts;
use crewbus_local::{
    environment,
    files::acquire_lock,
    home::{Address, Home, STARTING_LOCK},
    on_demand,
};
use crewbus_nats::ServiceConnections;
use crewbus_protocol::{Name, ServiceName, address::bare_host};
use futures_util::{FutureExt, future::LocalBoxFuture};

pub use crate::settings::threads_per_process;
use crate::{
    broker::{
        ReportProgress,
        config::{self, Node},
        local::{lock_home, prepare_launch},
        process::{Broker, LaunchOptions},
    },
    credentials,
    http::HttpPort,
    services::{HostOptions, ServiceHost},
    settings::{self, broker_directory},
    telemetry::Telemetry,
    tls::{Certificates, TlsMode},
};

/// Where and how the bus listens. For either port, 0 means any free one.
pub struct UpOptions {
    pub host: String,
    pub nats_port: u16,
    pub http_port: u16,
    pub tls: TlsMode,
    /// Whether a command started this bus in the background, so that `crewbus stop` may stop it.
    pub is_on_demand: bool,
    pub report_progress: ReportProgress,
}

/// A bus that has started.
struct Bus {
    host: ServiceHost,
    broker: Broker,
    address: Address,
}

/// Runs the bus until the process is interrupted or a part of it fails. It calls `on_ready` once every service answers.
pub fn run(options: UpOptions, on_ready: &dyn Fn(&Address) -> Result<()>) -> LocalBoxFuture<'_, Result<()>> {
    run_until_stopped(options, on_ready).boxed_local()
}

async fn run_until_stopped(options: UpOptions, on_ready: &dyn Fn(&Address) -> Result<()>) -> Result<()> {
    let home = Home::find()?;
    let workspace = environment::workspace()?;
    let quotas = settings::quotas()?;
    let _telemetry = Telemetry::start()?;

    let starting_lock = acquire_lock(&home.join(STARTING_LOCK))?;
    let home_lock = lock_home(&home).await?;
    let _on_demand_lock = if options.is_on_demand { Some(on_demand::register(&home)?) } else { None };

    let directory = broker_directory(&home);
    let credentials = credentials::load_or_create(&directory, 1)?;
    let certificates = options.tls.certificates(&[&options.host], &directory)?;
    let node = Node {
        host: &options.host,
        port: choose_nats_port(&options, &home)?,
        store: &directory,
        certificates: certificates.as_ref(),
        credentials: &credentials,
    };
    let http = bind_gateway(&options, &home, certificates.as_ref())?;
    let launch = prepare_launch(&node.config()?, &home, home_lock, options.report_progress).await?;

    let http_url = http.url.clone();
    let services = ServiceName::ALL.to_vec();
    let host_options = HostOptions { services, workspace, home: home.clone(), quotas, http: Some(http) };
    let mut interrupts = Interrupts::listen()?;
    let mut bus = tokio::select! {
        started = start_bus(&launch, node, host_options, http_url) => started?,
        _ = interrupts.next() => return Ok(()),
    };

    home.save_address(&bus.address)?;
    starting_lock.unlock()?;
    on_ready(&bus.address)?;

    let result = tokio::select! {
        _ = interrupts.next() => Ok(()),
        error = bus.host.supervise() => Err(error),
        result = bus.broker.keep_alive(&launch) => result,
    };
    bus.host.stop().await;
    bus.broker.stop().await?;
    result
}

/// Starts the broker and then the services, and waits until they are ready.
async fn start_bus(launch: &LaunchOptions, mut node: Node<'_>, options: HostOptions, http_url: String) -> Result<Bus> {
    let broker = Broker::start(launch).await?;
    // If the broker has to be restarted, it must come back on the same port.
    node.port = broker.port();
    config::save(&launch.config_file, &node.config()?)?;

    let endpoint = node.endpoint();
    let connections = ServiceConnections::connect(&endpoint, node.credentials.clone()).await?;
    let address = Address {
        nats_url: endpoint.url,
        http_url,
        workspace: options.workspace.clone(),
        chief_token_file: options.home.token_file(&options.workspace, &Name::chief()),
        ca_file: endpoint.ca,
    };

    let mut host = ServiceHost::start(connections, options).await?;
    host.wait_until_ready().await?;
    Ok(Bus { host, broker, address })
}

/// Checks that the requested port is free, or chooses one. A result of 0 leaves the choice to the broker.
///
/// If any port will do, it prefers the previous one, to which the agents of a restarted bus are still reconnecting.
fn choose_nats_port(options: &UpOptions, home: &Home) -> Result<u16> {
    let host = &options.host;
    let requested = options.nats_port;
    let try_bind = |port| TcpListener::bind((bare_host(host), port));

    if requested != 0 {
        try_bind(requested).with_context(|| {
            format!("port {requested} of {host} cannot be used; choose another with --port, or 0 for any")
        })?;
        return Ok(requested);
    }

    let previous = home.address().and_then(|address| port_of(&address.nats_url));
    Ok(previous.filter(|port| try_bind(*port).is_ok()).unwrap_or(0))
}

/// Opens the gateway's port. If any port will do, it prefers the previous one.
fn bind_gateway(options: &UpOptions, home: &Home, certificates: Option<&Certificates>) -> Result<HttpPort> {
    if options.http_port == 0
        && let Some(previous) = home.address().and_then(|address| port_of(&address.http_url))
        && let Ok(port) = HttpPort::bind(&options.host, previous, certificates)
    {
        return Ok(port);
    }
    HttpPort::bind(&options.host, options.http_port, certificates)
}

fn port_of(url: &str) -> Option<u16> {
    url.rsplit(':').next()?.parse().ok()
}
