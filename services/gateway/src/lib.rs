//! The HTTP port. It translates, and holds no rule of another service.

use axum::{Json, Router, extract::State, http::StatusCode, routing::get};
use crewbus_nats::{Links, Stream, leads};
use crewbus_protocol::{Code, ServiceName};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, links: Links, stream: Stream) -> std::io::Result<()> {
    axum::serve(listener, Router::new().route("/healthz", get(health)).with_state((links, stream))).await
}

/// Healthy means that every stateful service has a leader.
async fn health(State((links, stream)): State<(Links, Stream)>) -> (StatusCode, Json<Value>) {
    let probes = ServiceName::stateful()
        .map(async |service| (!leads(&links, &stream, service).await).then_some(service.as_str()));
    let missing: Vec<_> = join_all(probes).await.into_iter().flatten().collect();
    if missing.is_empty() {
        return (StatusCode::OK, Json(json!({ "ok": true })));
    }
    let error =
        Code::Unavailable.because(format!("no process leads {}; run `crewbus serve` for them", missing.join(", ")));
    (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "ok": false, "error": error.with("services", missing) })))
}
