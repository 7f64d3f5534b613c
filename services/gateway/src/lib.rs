//! The gateway: the service that serves HTTP.
//!
//! It has the routes for ASP, OTLP, health and metrics, and serves the other crates' routes beside them. It only
//! translates HTTP requests into calls on the bus. Every rule belongs to the service that it calls.

mod asp;
mod error;
mod event_stream;
mod health;
mod metrics;
mod otlp;
mod probe;

use std::{io, net::TcpListener, path::PathBuf, sync::Arc};

use axum::{
    Router,
    extract::FromRef,
    middleware::from_fn,
    routing::{get, post},
};
use axum_server::{
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use crewbus_http::incoming;
use crewbus_nats::{ClientPool, LedgerStream, ServiceConnections};
use futures_util::{FutureExt, future::BoxFuture};

use crate::event_stream::Broadcasters;
pub use crate::probe::probe_silent_agents;

/// What the gateway needs to run.
pub struct GatewayOptions {
    pub listener: Listener,
    pub connections: ServiceConnections,
    /// The ledger of the workspace on which `/healthz` reports.
    pub stream: LedgerStream,
    pub clients: ClientPool,
    /// Further routes to serve. They must check their callers' tokens themselves.
    pub other_routes: Router,
}

/// An open port, and whether to serve it with TLS.
pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<TlsFiles>,
}

/// A certificate chain and its private key, in PEM.
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// What the gateway's own handlers share.
struct GatewayState {
    connections: ServiceConnections,
    stream: LedgerStream,
    clients: ClientPool,
    broadcasters: Broadcasters,
}

/// axum clones the state for every request, so it is behind one pointer.
#[derive(Clone)]
struct SharedState(Arc<GatewayState>);

impl FromRef<SharedState> for ClientPool {
    fn from_ref(SharedState(state): &SharedState) -> Self {
        state.clients.clone()
    }
}

/// Serves HTTP until the future is dropped.
pub fn serve(options: GatewayOptions) -> BoxFuture<'static, io::Result<()>> {
    let GatewayOptions { listener, connections, stream, clients, other_routes } = options;
    async move {
        let broadcasters = Broadcasters::new(connections.clone());
        let routes = own_routes(GatewayState { connections, stream, clients, broadcasters })
            .merge(other_routes)
            .layer(from_fn(incoming::refuse_cross_origin));
        serve_routes(listener, routes).await
    }
    .boxed()
}

fn own_routes(state: GatewayState) -> Router {
    Router::new()
        .without_v07_checks()
        .route("/healthz", get(health::check))
        .route("/metrics", get(metrics::scrape))
        .route("/v1/events", post(asp::post_event))
        .route("/v1/events:batch", post(asp::post_batch))
        .route("/v1/agents", get(asp::list_agents))
        .route("/v1/agents/{*id}", get(asp::show_agent))
        .route("/v1/stream", get(event_stream::subscribe))
        .route("/v1/{signal}", post(otlp::post_export).get(error::unknown_route))
        .fallback(error::unknown_route)
        .with_state(SharedState(Arc::new(state)))
}

async fn serve_routes(listener: Listener, routes: Router) -> io::Result<()> {
    listener.socket.set_nonblocking(true)?;
    let server = axum_server::from_tcp(listener.socket)?;
    let service = routes.into_make_service();

    // Both use `NoDelayAcceptor`, because an event stream's frames are small and each should be sent at once.
    match listener.tls {
        Some(files) => {
            let config = RustlsConfig::from_pem_file(files.certificate, files.key).await?;
            server.acceptor(RustlsAcceptor::new(config).acceptor(NoDelayAcceptor)).serve(service).await
        }
        None => server.acceptor(NoDelayAcceptor).serve(service).await,
    }
}
