//! ASP over HTTP: agents post events, and observers read snapshots. The `status` service applies the same rules as it
//! does over NATS.

use std::collections::BTreeMap;

use axum::{Json, body::Body, extract::Path, http::StatusCode, response::IntoResponse};
use crewbus_http::incoming::{CallerClient, http_status, parse_json, read_body};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, Verb,
    asp::AspEvent,
    limits::MAX_ASP_EVENT_BYTES,
    status::{Accepted, List, Show, Snapshot},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json, value::RawValue};

use crate::error::AspError;

/// Holds a snapshot's position in the event stream. An observer that sends it as `Last-Event-ID` misses nothing.
const POSITION_HEADER: &str = "asp-cursor";
const MAX_BATCH_BYTES: usize = 50 * MAX_ASP_EVENT_BYTES;
const MAX_BATCH_EVENTS: usize = 5_000;
/// How many agents of one batch have their events sent at the same time.
const MAX_CONCURRENT_AGENTS: usize = 64;

/// One event of a batch, or the reason why it cannot be sent.
struct BatchEntry {
    index: usize,
    event: Result<Value, Refusal>,
}

/// What became of one event of a batch.
struct EntryOutcome {
    index: usize,
    result: Result<Accepted, Refusal>,
}

/// The snapshots of all agents.
pub struct Snapshots {
    pub agents: Vec<Snapshot>,
    /// A position in the event stream that is no later than that of any of the snapshots.
    pub position: u64,
}

pub async fn post_event(CallerClient(caller): CallerClient, body: Body) -> Result<impl IntoResponse, AspError> {
    let client = caller?;
    let event = parse_json(&read_body(body, MAX_ASP_EVENT_BYTES).await?)?;
    let accepted = client.call_json::<AspEvent>(event).await?;
    Ok((StatusCode::ACCEPTED, Json(accepted)))
}

/// Sends each agent's events in order, and different agents' events concurrently.
pub async fn post_batch(CallerClient(caller): CallerClient, body: Body) -> Result<impl IntoResponse, AspError> {
    let client = caller?;
    let bytes = read_body(body, MAX_BATCH_BYTES).await?;
    let events: Vec<&RawValue> = parse_json(&bytes)?;
    if events.len() > MAX_BATCH_EVENTS {
        return Err(Code::TooLarge.because(format!("a batch has at most {MAX_BATCH_EVENTS} events")).into());
    }

    let senders: Vec<_> =
        group_by_agent(&events).into_values().map(|entries| send_in_order(&client, entries)).collect();
    let mut outcomes = stream::iter(senders).buffer_unordered(MAX_CONCURRENT_AGENTS).concat().await;
    outcomes.sort_by_key(|outcome| outcome.index);
    if let Some(refusal) = refusal_of_whole_batch(&outcomes) {
        return Err(refusal.clone().into());
    }

    let accepted = outcomes.iter().filter(|outcome| outcome.result.is_ok()).count();
    let results: Vec<_> = outcomes.iter().map(describe_outcome).collect();
    Ok((StatusCode::ACCEPTED, Json(json!({ "accepted": accepted, "results": results }))))
}

fn group_by_agent(events: &[&RawValue]) -> BTreeMap<String, Vec<BatchEntry>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, raw) in events.iter().enumerate() {
        let event = parse_event(raw.get());
        let agent_id = event.as_ref().map(|event| event["agentId"].to_string()).unwrap_or_default();
        groups.entry(agent_id).or_default().push(BatchEntry { index, event });
    }
    groups
}

fn parse_event(text: &str) -> Result<Value, Refusal> {
    AspEvent::spec().check_size(text.len())?;
    parse_json(text.as_bytes())
}

/// Sends one agent's events, one after another.
///
/// After a transient refusal, the rest get the same refusal and are not sent. They would raise the agent's `seq`, and
/// the retry of the refused event would then count as out of order.
async fn send_in_order(client: &Client, entries: Vec<BatchEntry>) -> Vec<EntryOutcome> {
    let mut outcomes = Vec::new();
    let mut transient_refusal: Option<Refusal> = None;
    for BatchEntry { index, event } in entries {
        let result = match (event, &transient_refusal) {
            (Err(invalid), _) => Err(invalid),
            (Ok(_), Some(earlier)) => Err(earlier.clone()),
            (Ok(event), None) => client.call_json::<AspEvent>(event).await,
        };

        if transient_refusal.is_none()
            && let Err(refusal) = &result
            && refusal.code.is_transient()
        {
            transient_refusal = Some(refusal.clone());
        }
        outcomes.push(EntryOutcome { index, result });
    }
    outcomes
}

/// The refusal to give in place of the events' own results, if the client should send the whole batch again.
///
/// Clients decide whether to retry by the HTTP status alone, and repeating an accepted event does no harm.
fn refusal_of_whole_batch(outcomes: &[EntryOutcome]) -> Option<&Refusal> {
    let is_all_rate_limited =
        outcomes.iter().all(|outcome| outcome.result.as_ref().is_err_and(|refusal| refusal.code == Code::RateLimited));
    let mut refusals = outcomes.iter().filter_map(|outcome| outcome.result.as_ref().err());
    refusals.find(|refusal| is_all_rate_limited || matches!(refusal.code, Code::Unavailable | Code::Unauthenticated))
}

fn describe_outcome(outcome: &EntryOutcome) -> Value {
    match &outcome.result {
        Ok(accepted) => json!({ "status": StatusCode::ACCEPTED.as_u16(), "applied": accepted.applied }),
        Err(refusal) => {
            json!({ "status": http_status(refusal).as_u16(), "error": refusal.message, "code": refusal.code })
        }
    }
}

/// Fetches every page of snapshots. The position is that of the first page.
pub async fn fetch_snapshots(client: &Client) -> Result<Snapshots, Refusal> {
    let first_page = client.call(&List::default()).await?;
    let mut agents = first_page.agents;
    let mut cursor = first_page.cursor;
    while cursor.is_some() {
        let page = client.call(&List { cursor }).await?;
        agents.extend(page.agents);
        cursor = page.cursor;
    }
    Ok(Snapshots { agents, position: first_page.position })
}

pub async fn list_agents(CallerClient(caller): CallerClient) -> Result<impl IntoResponse, AspError> {
    let snapshots = fetch_snapshots(&caller?).await?;
    Ok(([(POSITION_HEADER, snapshots.position.to_string())], Json(snapshots.agents)))
}

pub async fn show_agent(
    CallerClient(caller): CallerClient,
    Path(agent_id): Path<String>,
) -> Result<Json<Snapshot>, AspError> {
    match caller?.call(&Show { agent_id }).await {
        Ok(reply) => Ok(Json(reply.agent)),
        Err(refusal) if matches!(refusal.code, Code::UnknownAgent | Code::Invalid) => {
            Err(Refusal { code: Code::NotFound, ..refusal }.into())
        }
        Err(refusal) => Err(refusal.into()),
    }
}
