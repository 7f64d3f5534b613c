//! `crewbus up`: a broker and every service, in the foreground.

use std::{
    fs::File,
    net::TcpListener,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use crewbus_exec::Interrupts;
use crewbus_local::{
    connection::{DEFAULT_HTTP_PORT, DEFAULT_NATS_PORT, LOOPBACK},
    environment,
    files::{acquire_lock, try_lock},
    home::{Address, Home, STARTING_LOCK, UP_LOCK},
    on_demand,
};
use crewbus_nats::{Endpoint, ServiceConnections, bare_host};
use crewbus_protocol::{Name, ServiceName};

use crate::{
    bus::{
        fetch,
        services::Services,
        settings::{bind_http, settings},
        telemetry, tls,
    },
    commands::operator::{
        broker::{Broker, Launch},
        broker_config::{self, Node},
    },
    logging::start_logging,
    session::Session,
};

/// The broker of an `up` that was killed lets go of the home a moment later.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The port for agents (NATS); 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_NATS_PORT)]
    port: u16,
    /// The port for HTTP; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_HTTP_PORT)]
    http_port: u16,
    /// The name or address to listen on, as agents will reach it
    #[arg(long, default_value = LOOPBACK)]
    host: String,
    #[command(flatten)]
    tls: tls::Args,
    #[arg(long, hide = true)]
    on_demand: bool,
}

/// The services and the broker get half the cores each. With more threads than cores, each wake-up costs both a search.
pub fn threads_each() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2))
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    start_logging();
    let (home, workspace, settings, _telemetry) =
        (Home::find()?, environment::workspace()?, settings()?, telemetry::start()?);
    let starting = acquire_lock(&home.join(STARTING_LOCK))?;
    let (lock, store) = (lock_home(&home).await?, home.join("broker"));
    let _life = args.on_demand.then(|| on_demand::register(&home)).transpose()?;
    let (credentials, tls) = (broker_config::credentials_in(&store, 1)?, args.tls.certificates(&[&args.host], &store)?);
    let mut node = Node {
        host: &args.host,
        port: choose_port(&args, &home)?,
        store: &store,
        tls: tls.as_ref(),
        credentials: &credentials,
    };
    let (http, http_url) = {
        let last = home.address().and_then(|address| last_port(&address.http_url)).filter(|_| args.http_port == 0);
        let bind = |port| bind_http(&args.host, port, tls.as_ref());
        bind(last.unwrap_or(args.http_port)).or_else(|_| bind(args.http_port))?
    };
    let launch = launch(&node.config()?, &home, lock).await?;

    let mut interrupts = Interrupts::listen()?;
    let start = async {
        let broker = Broker::start(&launch).await?;
        // If it has to be started again, it must come back on the same port.
        node.port = broker.port();
        broker_config::save(launch.config.clone(), &node.config()?)?;
        let endpoint = Endpoint { url: node.url(node.port), ca: tls.as_ref().and_then(|tls| tls.ca.clone()) };
        let links = ServiceConnections::connect(&endpoint, credentials.clone()).await?;
        let mut services = Services::start(
            ServiceName::ALL.to_vec(),
            links,
            &workspace,
            settings,
            &home,
            Some((http, http_url.clone())),
        )
        .await?;
        services.ready(&home).await.map(|()| (broker, services, endpoint))
    };
    let (mut broker, mut services, endpoint) = tokio::select! {
        started = start => started?,
        _ = interrupts.next() => return Ok(()),
    };
    let chief_token_file = home.token_file(&workspace, &Name::chief());
    let address = Address { nats_url: endpoint.url, http_url, workspace, chief_token_file, ca_file: endpoint.ca };
    home.save_address(&address)?;
    starting.unlock()?;
    session.show(&address, |Address { nats_url, http_url, workspace, chief_token_file, ca_file }| {
        let (token, ca) = (
            chief_token_file.display(),
            ca_file.iter().map(|ca| format!(" ca_file={}", ca.display())).collect::<String>(),
        );
        format!(
            "crewbus is up: nats_url={nats_url} http_url={http_url} workspace={workspace} chief_token_file={token}{ca}"
        )
    })?;

    let result = tokio::select! {
        _ = interrupts.next() => Ok(()),
        error = services.supervise() => Err(error),
        result = broker.keep_alive(&launch) => result,
    };
    services.stop().await;
    broker.stop().await.and(result)
}

/// How to start the home's own broker with this configuration.
pub async fn launch(config: &serde_json::Value, home: &Home, lock: File) -> Result<Launch> {
    let (program, store) = (fetch::find_or_fetch().await?, home.join("broker"));
    Ok(Launch {
        program,
        config: broker_config::save(store.join("nats.conf"), config)?,
        log: Some(store.join("nats.log")),
        store,
        lock: Some(lock),
        threads: Some(threads_each()),
    })
}

pub async fn lock_home(home: &Home) -> Result<File> {
    let began = Instant::now();
    while began.elapsed() < LOCK_PATIENCE {
        if let Some(lock) = try_lock(&home.join(UP_LOCK))? {
            return Ok(lock);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let at = home.address().map(|address| format!(" at {}", address.nats_url)).unwrap_or_default();
    if on_demand::is_running(home) {
        bail!("a bus that was started on demand is already running{at}; use that one, or end it with `crewbus stop`");
    }
    bail!(
        "a bus is already running{at} with the home {}; use that one, or set CREWBUS_HOME to another directory",
        home.path().display()
    )
}

fn last_port(url: &str) -> Option<u16> {
    url.rsplit(':').next()?.parse().ok()
}

/// For "any port" it prefers the last one, where the agents of a bus that was restarted are still knocking.
fn choose_port(Args { host, port: wanted, .. }: &Args, home: &Home) -> Result<u16> {
    let try_bind = |port| TcpListener::bind((bare_host(host), port)).map(|_| port);
    if *wanted != 0 {
        return try_bind(*wanted).with_context(|| {
            format!("port {wanted} of {host} cannot be used; choose another with --port, or 0 for any")
        });
    }
    let last = home.address().and_then(|address| last_port(&address.nats_url));
    Ok(last.and_then(|port| try_bind(port).ok()).unwrap_or(0))
}
