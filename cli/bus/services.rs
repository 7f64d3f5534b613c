//! A set of services in this process. They talk over NATS even to each other.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crewbus_access::{Access, callout, evict};
use crewbus_delegation::Tasks;
use crewbus_escalation::Desk;
use crewbus_lease::Leases;
use crewbus_mail::Mail;
use crewbus_nats::{Links, Stream, host, leads};
use crewbus_protocol::{
    Code, Name, ServiceName,
    access::{Authenticate, Issue},
    token::Token,
};
use crewbus_registry::Registry;
use crewbus_replica::Service;
use crewbus_status::Status;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::home::Home;

const POLL: Duration = Duration::from_millis(10);
const STOP_WITHIN: Duration = Duration::from_secs(4);

pub struct Services {
    names: Vec<ServiceName>,
    links: Links,
    stream: Stream,
    tasks: JoinSet<Result<()>>,
    stop: CancellationToken,
}

/// Sends the services' warnings to standard error. `CREWBUS_LOG` sets the level.
pub fn start_logging() {
    use tracing_subscriber::{filter::Targets, fmt, prelude::*};
    let level =
        crate::home::variable("CREWBUS_LOG").and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    // Only our own crates: the NATS library traces the credentials that it connects with.
    let ours = Targets::new().with_target("crewbus", level);
    tracing_subscriber::registry().with(fmt::layer().with_writer(std::io::stderr).with_target(false)).with(ours).init();
}

pub async fn bind_http(port: u16) -> Result<TcpListener> {
    TcpListener::bind(("127.0.0.1", port))
        .await
        .with_context(|| format!("port {port} cannot be used for HTTP; choose another with --http-port, or 0 for any"))
}

impl Services {
    /// The gateway runs if it is given a listener.
    pub async fn start(
        names: Vec<ServiceName>,
        links: Links,
        stream: Stream,
        home: &Home,
        mut http: Option<TcpListener>,
    ) -> Result<Self> {
        let mut services = Self {
            names: names.clone(),
            links: links.clone(),
            stream: stream.clone(),
            tasks: JoinSet::new(),
            stop: CancellationToken::new(),
        };
        for name in names {
            let (links, stream) = (links.clone(), stream.clone());
            match name {
                ServiceName::Access => {
                    services.host::<Access>(home);
                    services.spawn(name, callout::listen(links.clone(), stream.workspace.clone()).await?);
                    services.spawn(name, evict::watch(links, stream));
                }
                ServiceName::Registry => services.host::<Registry>(home),
                ServiceName::Lease => services.host::<Leases>(home),
                ServiceName::Delegation => services.host::<Tasks>(home),
                ServiceName::Mail => services.host::<Mail>(home),
                ServiceName::Escalation => services.host::<Desk>(home),
                ServiceName::Status => services.host::<Status>(home),
                ServiceName::Ledger => services.spawn(name, crewbus_nats::log::serve(links, stream)),
                ServiceName::Gateway => {
                    let listener = http.take().context("the gateway has no port")?;
                    services.spawn(name, async { Ok(crewbus_gateway::serve(listener, links, stream).await?) });
                }
            }
        }
        Ok(services)
    }

    fn host<S: Service>(&mut self, home: &Home) {
        let (links, stream, index, stop) =
            (self.links.clone(), self.stream.clone(), home.join("index"), self.stop.clone());
        self.tasks.spawn(async move {
            host::<S>(links, stream, &index, stop).await.with_context(|| format!("the {} service stopped", S::NAME))
        });
    }

    /// Runs a part that has no state, and so needs no time to stop.
    fn spawn(&mut self, name: ServiceName, part: impl Future<Output = Result<()>> + Send + 'static) {
        let stop = self.stop.clone();
        self.tasks.spawn(async move {
            stop.run_until_cancelled(part)
                .await
                .unwrap_or(Ok(()))
                .with_context(|| format!("the {name} service stopped"))
        });
    }

    /// Returns once each of these services has a leader somewhere and, if access is among them, the Chief a token.
    pub async fn ready(&mut self, home: &Home) -> Result<()> {
        let (links, stream, names) = (self.links.clone(), self.stream.clone(), self.names.clone());
        let ready = async {
            for service in ServiceName::stateful().filter(|service| names.contains(service)) {
                while !leads(&links, &stream, service).await {
                    sleep(POLL).await;
                }
            }
            if names.contains(&ServiceName::Access) { admit_chief(&links, &stream, home).await } else { Ok(()) }
        };
        tokio::select! {
            result = ready => result,
            error = self.failure() => Err(error),
        }
    }

    /// Waits for a service to stop of its own accord, which is always a fault.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => anyhow!("a service crashed: {panic}"),
            Some(Ok(Ok(()))) | None => anyhow!("a service lost its subscription"),
        }
    }

    /// Lets the leaders finish the writes that they have begun.
    pub async fn stop(mut self) {
        self.stop.cancel();
        let drained = async {
            while let Some(result) = self.tasks.join_next().await {
                if let Ok(Err(error)) = result {
                    tracing::warn!("{error:#}");
                }
            }
            _ = self.links.crew.flush().await;
        };
        _ = timeout(STOP_WITHIN, drained).await;
    }
}

/// Whoever has the services' credentials may be the Chief, so a missing or revoked token is simply replaced.
async fn admit_chief(links: &Links, stream: &Stream, home: &Home) -> Result<()> {
    let access = links.client(&stream.workspace, ServiceName::Access).await?;
    if let Some(token) = home.token(&stream.workspace, &Name::chief()) {
        match access.call(&Authenticate { name: Name::chief(), token_hash: token.hash() }).await {
            Err(refusal) if refusal.code == Code::NotFound => {}
            known => return Ok(known.map(drop)?),
        }
    }
    let token = Token::generate(stream.workspace.clone(), Name::chief());
    access
        .call(&Issue { name: Name::chief(), token_hash: token.hash(), roles: Vec::new(), agent_ids: Vec::new() })
        .await?;
    home.save_token(&token)
}
