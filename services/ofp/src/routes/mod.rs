//! The HTTP routes under `/ofp`. They keep nothing in memory, so any gateway can serve any conversation.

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

/// A request that asks to wait longer is answered after this time.
const MAX_WAIT_MS: u64 = 60_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct PollQuery {
    /// The number of the last line that the caller has read.
    after: u64,
    wait_ms: u64,
}

/// The adapter's routes. Each request's token says which workspace is meant.
pub fn routes(clients: ClientPool) -> Router {
    Router::new().route("/ofp", post(receive_envelope)).route("/ofp/{*id}", get(poll_envelopes)).with_state(clients)
}

/// `POST /ofp` takes an envelope, and replies with the floor manager's own answers to it.
async fn receive_envelope(CallerClient(client): CallerClient, body: Body) -> Result<Json<Value>, HttpRefusal> {
    let client = client?;
    let bytes = incoming::read_body(body, limits::MAX_BODY_BYTES).await?;
    let envelope = incoming::parse_json(&bytes)?;

    let posted = client.call(&Post { envelope }).await?;
    Ok(Json(posted.envelope))
}

/// `GET /ofp/ID` returns the caller's next envelopes. It is for a participant that has no address of its own.
async fn poll_envelopes(
    CallerClient(client): CallerClient,
    Path(id): Path<String>,
    query: Result<Query<PollQuery>, QueryRejection>,
) -> Result<Json<Value>, HttpRefusal> {
    let client = client?;
    let id = id.parse().map_err(|why| Refusal::invalid("id", why))?;
    let Query(query) = query.map_err(|error| Code::Invalid.because(error.body_text()))?;

    let wait = Duration::from_millis(query.wait_ms.min(MAX_WAIT_MS));
    let transcript = client.wait(&Show { id, after: query.after, as_envelopes: true }, wait).await?;
    Ok(Json(json!({ "envelopes": transcript.envelopes, "after": transcript.after, "is_closed": transcript.is_over() })))
}
