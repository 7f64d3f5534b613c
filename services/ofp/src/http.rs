//! `/ofp`. It keeps nothing, so any gateway serves any conversation.

use std::time::Duration;

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Query, rejection::QueryRejection},
    routing::{get, post},
};
use crewbus_http::incoming::{self, CallerClient, HttpRefusal};
use crewbus_nats::ClientPool;
use crewbus_protocol::{
    Code, Refusal, limits,
    ofp::{Post, Show},
};
use serde::Deserialize;
use serde_json::{Value, json};

const LONGEST_WAIT_MS: u64 = 60_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Following {
    after: u64,
    wait_ms: u64,
}

pub fn routes(callers: ClientPool) -> Router {
    Router::new().route("/ofp", post(take)).route("/ofp/{*id}", get(follow)).with_state(callers)
}

async fn take(CallerClient(caller): CallerClient, body: Body) -> Result<Json<Value>, HttpRefusal> {
    let client = caller?;
    let envelope = incoming::parse_json(&incoming::read_body(body, limits::MAX_BODY_BYTES).await?)?;
    Ok(Json(client.call(&Post { envelope }).await?.envelope))
}

/// For a conversant that has no address at which to be called.
async fn follow(
    CallerClient(caller): CallerClient,
    Path(id): Path<String>,
    query: Result<Query<Following>, QueryRejection>,
) -> Result<Json<Value>, HttpRefusal> {
    let (client, id) = (caller?, id.parse().map_err(|why| Refusal::invalid("id", why))?);
    let Query(Following { after, wait_ms }) = query.map_err(|error| Code::Invalid.because(error.body_text()))?;
    let wait = Duration::from_millis(wait_ms.min(LONGEST_WAIT_MS));
    let shown = client.wait(&Show { id, after, as_envelopes: true }, wait).await?;
    Ok(Json(json!({ "envelopes": shown.envelopes, "after": shown.after, "is_closed": shown.is_over() })))
}
