//! The HTTP port. It translates, and holds no rule of another service.

mod metrics;

use std::{net::TcpListener, path::PathBuf};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use axum_server::tls_rustls::RustlsConfig;
use crewbus_nats::{Links, Stream, discovery, leads};
use crewbus_protocol::{Code, Refusal, ServiceName, Workspace, token::Token};
use futures_util::future::join_all;
use serde_json::json;

pub struct Port {
    pub listener: TcpListener,
    /// The files of the certificate and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
}

/// Serves until it is dropped. `/healthz` speaks for the workspace of `stream`. The `adapters` check their own tokens.
pub async fn serve(
    Port { listener, tls }: Port,
    links: Links,
    stream: Stream,
    adapters: Router,
) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .with_state((links, stream))
        .merge(adapters)
        .into_make_service();
    listener.set_nonblocking(true)?;
    match tls {
        Some((cert, key)) => {
            axum_server::from_tcp_rustls(listener, RustlsConfig::from_pem_file(cert, key).await?)?.serve(routes).await
        }
        None => axum_server::from_tcp(listener)?.serve(routes).await,
    }
}

struct Refused(Refusal);

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let body = Json(json!({ "ok": false, "error": self.0 }));
        match self.0.code {
            Code::Unauthenticated => {
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response()
            }
            _ => (StatusCode::SERVICE_UNAVAILABLE, body).into_response(),
        }
    }
}

fn unavailable(error: impl std::fmt::Display) -> Refused {
    Refused(Code::Unavailable.because(error.to_string()))
}

/// Healthy means that every stateful service has a leader.
async fn health(State((links, stream)): State<(Links, Stream)>) -> Result<impl IntoResponse, Refused> {
    let probes = ServiceName::stateful()
        .map(async |service| (!leads(&links, &stream, service).await).then_some(service.as_str()));
    let missing: Vec<_> = join_all(probes).await.into_iter().flatten().collect();
    if missing.is_empty() {
        return Ok(Json(json!({ "ok": true })));
    }
    let message = format!("no process leads {}; run `crewbus serve` for them", missing.join(", "));
    Err(Refused(Code::Unavailable.because(message).with("services", missing)))
}

/// The workspace of the request's token.
async fn authenticate(headers: &HeaderMap, links: &Links) -> Result<Workspace, Refused> {
    let denied = || Refused(Code::Unauthenticated.because("this token was revoked, or is another bus's"));
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = Token::from_bearer(authorization).map_err(Refused)?;
    Stream::find(&links.ledger, &token.workspace).await.map_err(unavailable)?.ok_or_else(denied)?;
    let access = links.client(&token.workspace, ServiceName::Access).await.map_err(unavailable)?;
    access.authenticate(&token).await.map_err(Refused)?.map(|_| token.workspace).ok_or_else(denied)
}

/// One scrape covers every process.
async fn metrics(State((links, _)): State<(Links, Stream)>, headers: HeaderMap) -> Result<impl IntoResponse, Refused> {
    let workspace = authenticate(&headers, &links).await?;
    let instances = discovery::instances(&links).await.map_err(unavailable)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics::render(&instances, &workspace)))
}
