//! `crewbus up`: a broker and every service, in the foreground.

use std::{
    fs::File,
    net::TcpListener,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use crewbus_nats::{Links, Stream};
use crewbus_protocol::{Name, ServiceName};

use super::{
    HTTP_PORT, NATS_PORT,
    broker::Broker,
    config::{CREDENTIALS_FILE, read_credentials},
    fetch,
    services::{Services, bind_http, start_logging},
};
use crate::{
    group::Interrupts,
    home::{Address, Home, try_lock},
    session::{self, Session},
};

/// The broker of an `up` that was killed lets go of the home a moment later.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// A broker that dies sooner than this after a restart is not restarted again.
const STEADY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The port for agents (NATS); 0 picks a free one
    #[arg(long, default_value_t = NATS_PORT)]
    port: u16,
    /// The port for HTTP; 0 picks a free one
    #[arg(long, default_value_t = HTTP_PORT)]
    http_port: u16,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    start_logging();
    let (home, workspace) = (Home::find()?, session::workspace()?);
    let lock = lock_home(&home).await?;
    let port = choose_port(args.port, &home)?;
    let http = bind_http(args.http_port).await?;
    let http_url = format!("http://{}", http.local_addr()?);
    let (program, directory) = (fetch::find_or_fetch().await?, home.join("broker"));

    let mut interrupts = Interrupts::listen()?;
    let start = async {
        let broker = Broker::start(&program, &directory, port, &lock).await?;
        let links = Links::connect(&broker.url(), read_credentials(&directory.join(CREDENTIALS_FILE))?).await?;
        let stream = Stream::open(&links.ledger, &workspace, 1).await?;
        let mut services = Services::start(ServiceName::ALL.to_vec(), links, stream, &home, Some(http)).await?;
        services.ready(&home).await.map(|()| (broker, services))
    };
    let (mut broker, mut services) = tokio::select! {
        started = start => started?,
        _ = interrupts.next() => return Ok(()),
    };
    let chief_token_file = home.token_file(&workspace, &Name::chief());
    let address = Address { nats_url: broker.url(), http_url, workspace, chief_token_file };
    home.save_address(&address)?;
    session.show(&address, |Address { nats_url, http_url, workspace, chief_token_file }| {
        format!(
            "crewbus is up: nats_url={nats_url} http_url={http_url} workspace={workspace} chief_token_file={}",
            chief_token_file.display()
        )
    })?;

    let result = tokio::select! {
        _ = interrupts.next() => Ok(()),
        error = services.failure() => Err(error),
        result = keep_alive(&mut broker, &program, &directory, &lock) => result,
    };
    services.stop().await;
    broker.stop().await.and(result)
}

async fn lock_home(home: &Home) -> Result<File> {
    let began = Instant::now();
    while began.elapsed() < LOCK_PATIENCE {
        if let Some(lock) = try_lock(&home.join("up.lock"))? {
            return Ok(lock);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let at = home.address().map(|address| format!(" at {}", address.nats_url)).unwrap_or_default();
    bail!(
        "a bus is already running{at} with the home {}; use that one, or set CREWBUS_HOME to another directory",
        home.path().display()
    )
}

/// For "any port" it prefers the last one, where the agents of a bus that was restarted are still knocking.
fn choose_port(wanted: u16, home: &Home) -> Result<u16> {
    let try_bind = |port| TcpListener::bind(("127.0.0.1", port)).map(|_| port);
    if wanted != 0 {
        return try_bind(wanted)
            .with_context(|| format!("port {wanted} cannot be used; choose another with --port, or 0 for any"));
    }
    let last = home.address().and_then(|address| address.nats_url.rsplit(':').next()?.parse().ok());
    Ok(last.and_then(|port| try_bind(port).ok()).unwrap_or(0))
}

/// Restarts the broker when it dies, and returns only if that does not help.
async fn keep_alive(broker: &mut Broker, program: &Path, directory: &Path, lock: &File) -> Result<()> {
    let mut restarted: Option<Instant> = None;
    loop {
        let how = broker.exited().await?;
        ensure!(restarted.is_none_or(|then| then.elapsed() > STEADY), "nats-server keeps stopping: {how}");
        tracing::warn!("nats-server stopped, and is being started again: {how}");
        *broker = Broker::start(program, directory, broker.port, lock).await?;
        restarted = Some(Instant::now());
    }
}
