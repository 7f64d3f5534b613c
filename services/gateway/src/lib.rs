//! The HTTP port. It translates, and holds no rule of another service.

mod asp;
mod metrics;
mod otlp;
pub mod probe;
mod stream;

use std::{net::TcpListener, path::PathBuf};

use axum::{
    Json, Router,
    extract::{FromRef, State},
    http::header,
    middleware::from_fn,
    response::IntoResponse,
    routing::{get, post},
};
use axum_server::{
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use crewbus_http::incoming::{self, CallerClient, HttpRefusal};
use crewbus_nats::{ClientPool, LedgerStream, ServiceConnections, discovery, has_leader};
use crewbus_protocol::{Code, ServiceName, access::Whoami};
use futures_util::future::join_all;
use serde_json::json;

use crate::stream::Hubs;

pub struct Port {
    pub listener: TcpListener,
    /// The files of the certificate and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone)]
struct Gateway {
    links: ServiceConnections,
    stream: LedgerStream,
    callers: ClientPool,
    hubs: Hubs,
}

impl FromRef<Gateway> for ClientPool {
    fn from_ref(gateway: &Gateway) -> Self {
        gateway.callers.clone()
    }
}

/// Serves until it is dropped. `/healthz` speaks for the workspace of `stream`. The `adapters` check their own tokens.
pub async fn serve(
    Port { listener, tls }: Port,
    links: ServiceConnections,
    stream: LedgerStream,
    callers: ClientPool,
    adapters: Router,
) -> std::io::Result<()> {
    let routes = Router::new()
        .without_v07_checks()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/v1/events", post(asp::event))
        .route("/v1/events:batch", post(asp::batch))
        .route("/v1/agents", get(asp::agents))
        .route("/v1/agents/{*id}", get(asp::agent))
        .route("/v1/stream", get(stream::observe))
        .route("/v1/{signal}", post(otlp::export).get(asp::unknown_route))
        .fallback(asp::unknown_route)
        .with_state(Gateway { hubs: Hubs::new(links.clone()), links, stream, callers })
        .merge(adapters)
        .layer(from_fn(incoming::refuse_cross_origin))
        .into_make_service();
    listener.set_nonblocking(true)?;
    // A stream's frames are small, and each should leave at once.
    let server = axum_server::from_tcp(listener)?;
    match tls {
        Some((cert, key)) => {
            let tls = RustlsAcceptor::new(RustlsConfig::from_pem_file(cert, key).await?);
            server.acceptor(tls.acceptor(NoDelayAcceptor)).serve(routes).await
        }
        None => server.acceptor(NoDelayAcceptor).serve(routes).await,
    }
}

/// Healthy means that every stateful service has a leader.
async fn health(State(Gateway { links, stream, .. }): State<Gateway>) -> Result<impl IntoResponse, HttpRefusal> {
    let probes = ServiceName::stateful()
        .map(async |service| (!has_leader(&links, &stream, service).await).then_some(service.as_str()));
    let missing: Vec<_> = join_all(probes).await.into_iter().flatten().collect();
    if missing.is_empty() {
        return Ok(Json(json!({ "ok": true })));
    }
    let message = format!("no process leads {}; run `crewbus serve` for them", missing.join(", "));
    Err(HttpRefusal(Code::Unavailable.because(message).with_detail("services", missing)))
}

/// One scrape covers every process.
async fn metrics(
    State(gateway): State<Gateway>,
    CallerClient(caller): CallerClient,
) -> Result<impl IntoResponse, HttpRefusal> {
    let client = caller?;
    client.call(&Whoami {}).await?;
    let instances = discovery::list_instances(&gateway.links)
        .await
        .map_err(|error| Code::Unavailable.because(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics::render(&instances, client.workspace())))
}
