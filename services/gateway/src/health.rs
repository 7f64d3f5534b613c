//! `/healthz`, which needs no token. The bus is healthy if every stateful service has a leader.

use axum::{Json, extract::State, response::IntoResponse};
use crewbus_http::incoming::HttpRefusal;
use crewbus_nats::has_leader;
use crewbus_protocol::{Code, ServiceName};
use futures_util::future::join_all;
use serde_json::json;

use crate::SharedState;

pub async fn check(State(SharedState(state)): State<SharedState>) -> Result<impl IntoResponse, HttpRefusal> {
    let probes = ServiceName::stateful().map(|service| has_leader(&state.connections, &state.stream, service));
    let answers = join_all(probes).await;

    let mut leaderless = Vec::new();
    for (service, is_led) in ServiceName::stateful().zip(answers) {
        if !is_led {
            leaderless.push(service.as_str());
        }
    }
    if leaderless.is_empty() {
        return Ok(Json(json!({ "ok": true })));
    }

    let message = format!("no process leads {}; run `crewbus serve` for them", leaderless.join(", "));
    Err(HttpRefusal(Code::Unavailable.because(message).with_detail("services", leaderless)))
}
