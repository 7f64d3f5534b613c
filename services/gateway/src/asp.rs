//! ASP's HTTP binding: events and snapshots. The rules are the status service's, as they are over NATS.

use std::collections::BTreeMap;

use axum::{
    Json,
    body::Body,
    extract::Path,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use crewbus_http::incoming::{self, CallerClient, http_status};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, Verb,
    asp::AspEvent,
    limits,
    status::{Accepted, List, Show, Snapshot},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json, value::RawValue};

/// A snapshot's place in the stream. Give it as `Last-Event-ID` to miss nothing.
const POSITION_HEADER: &str = "asp-cursor";
const BATCH_BYTES: usize = 50 * limits::MAX_ASP_EVENT_BYTES;
const BATCH_EVENTS: usize = 5_000;
const AGENTS_AT_ONCE: usize = 64;

/// A refusal as ASP's clients read it.
pub struct Failure(Refusal);

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        incoming::refusal_response(&self.0, Json(json!({ "error": self.0.message, "code": self.0.code })))
    }
}

pub async fn unknown_route() -> Failure {
    Failure(Code::NotFound.because("there is no such route"))
}

pub async fn event(CallerClient(caller): CallerClient, body: Body) -> Result<impl IntoResponse, Failure> {
    let (client, event) =
        (caller?, incoming::parse_json(&incoming::read_body(body, limits::MAX_ASP_EVENT_BYTES).await?)?);
    Ok((StatusCode::ACCEPTED, Json(client.call_json::<AspEvent>(event).await?)))
}

/// One agent's events, in order. After a refusal that may pass, the rest are not sent: they would raise the `seq`, and
/// the retry would then count as out of order.
async fn in_turn(
    client: Client,
    events: Vec<(usize, Result<Value, Refusal>)>,
) -> Vec<(usize, Result<Accepted, Refusal>)> {
    let (mut results, mut passing) = (Vec::new(), None::<Refusal>);
    for (place, event) in events {
        let result = match (event, &passing) {
            (Ok(event), None) => client.call_json::<AspEvent>(event).await,
            (Err(refusal), _) => Err(refusal),
            (_, Some(refusal)) => Err(refusal.clone()),
        };
        passing = passing.or(result.clone().err().filter(|refusal| refusal.code.is_transient()));
        results.push((place, result));
    }
    results
}

pub async fn batch(CallerClient(caller): CallerClient, body: Body) -> Result<impl IntoResponse, Failure> {
    let (client, bytes) = (caller?, incoming::read_body(body, BATCH_BYTES).await?);
    let (events, mut by_agent): (Vec<&RawValue>, BTreeMap<String, Vec<_>>) =
        (incoming::parse_json(&bytes)?, BTreeMap::new());
    if events.len() > BATCH_EVENTS {
        return Err(Code::TooLarge.because(format!("a batch has at most {BATCH_EVENTS} events")).into());
    }
    for (place, raw) in events.iter().enumerate() {
        let event = AspEvent::spec()
            .check_size(raw.get().len())
            .and_then(|()| incoming::parse_json::<Value>(raw.get().as_bytes()));
        let agent = event.as_ref().map(|event| event["agentId"].to_string()).unwrap_or_default();
        by_agent.entry(agent).or_default().push((place, event));
    }
    let turns: Vec<_> = by_agent.into_values().map(|events| in_turn(client.clone(), events)).collect();
    let results = BTreeMap::from_iter(stream::iter(turns).buffer_unordered(AGENTS_AT_ONCE).concat().await);
    // Clients retry by the status alone, and repeating what was accepted does no harm.
    let is_for_all = |refusal: &&Refusal| matches!(refusal.code, Code::Unavailable | Code::Unauthenticated);
    let is_all_limited =
        results.values().all(|result| result.as_ref().is_err_and(|refusal| refusal.code == Code::RateLimited));
    if let Some(refusal) = results
        .values()
        .filter_map(|result| result.as_ref().err())
        .find(|refusal| is_all_limited || is_for_all(refusal))
    {
        return Err(refusal.clone().into());
    }
    let describe = |result: &Result<Accepted, Refusal>| match result {
        Ok(accepted) => json!({ "status": 202, "applied": accepted.applied }),
        Err(refusal) => {
            json!({ "status": http_status(refusal).as_u16(), "error": refusal.message, "code": refusal.code })
        }
    };
    let (accepted, results) = (results.values().flatten().count(), Vec::from_iter(results.values().map(describe)));
    Ok((StatusCode::ACCEPTED, Json(json!({ "accepted": accepted, "results": results }))))
}

/// Every agent, and a position that is no later than any of them.
pub async fn snapshots(client: &Client) -> Result<(Vec<Snapshot>, u64), Refusal> {
    let mut all = client.call(&List::default()).await?;
    while let Some(cursor) = all.cursor.take() {
        let page = client.call(&List { cursor: Some(cursor) }).await?;
        all.agents.extend(page.agents);
        all.cursor = page.cursor;
    }
    Ok((all.agents, all.position))
}

pub async fn agents(CallerClient(caller): CallerClient) -> Result<impl IntoResponse, Failure> {
    let (agents, position) = snapshots(&caller?).await?;
    Ok(([(POSITION_HEADER, position.to_string())], Json(agents)))
}

pub async fn agent(
    CallerClient(caller): CallerClient,
    Path(agent_id): Path<String>,
) -> Result<Json<Snapshot>, Failure> {
    match caller?.call(&Show { agent_id }).await {
        Err(refusal) if matches!(refusal.code, Code::UnknownAgent | Code::Invalid) => {
            Err(Refusal { code: Code::NotFound, ..refusal }.into())
        }
        reply => Ok(Json(reply?.agent)),
    }
}
