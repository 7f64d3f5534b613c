//! `/v1/stream`: ASP events as server-sent events.
//!
//! An event's id is its position among the recorded events, so an observer can resume even after the bus has restarted.
//! `broadcast` receives each workspace's events once, and `observer` passes them on to one HTTP client.

mod broadcast;
mod filter;
mod frame;
mod observer;

use std::convert::Infallible;

use axum::{
    body::Body,
    extract::{Query, State},
    http::{HeaderMap, header},
    response::IntoResponse,
};
use bytes::Bytes;
use crewbus_http::incoming::CallerClient;
use crewbus_protocol::{Refusal, status::History};
use futures_util::{StreamExt, stream};
use serde_json::json;

pub use self::broadcast::Broadcasters;
use self::{
    filter::Filter,
    observer::{Observer, Start},
};
use crate::{
    SharedState,
    asp::{Snapshots, fetch_snapshots},
    error::AspError,
};

/// An observer that has missed more events than this gets a snapshot instead.
const MAX_REPLAYED_EVENTS: u64 = 100_000;
/// Tells the client to reconnect one second after a stream ends.
const RETRY_FRAME: &str = "retry: 1000\n\n";

/// Opens a stream. It replays what follows `Last-Event-ID` if it can, and otherwise begins with a snapshot.
pub async fn subscribe(
    State(SharedState(state)): State<SharedState>,
    CallerClient(caller): CallerClient,
    headers: HeaderMap,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<impl IntoResponse, AspError> {
    let client = caller?;
    let filter = Filter::from_query(&query)?;
    let last_event_id = last_event_id(&headers)?;
    let newest_position = client.call(&History { after: None }).await?.position;
    let live_frames = state.broadcasters.subscribe(client.workspace()).await?;

    let mut opening = RETRY_FRAME.to_owned();
    let start = match last_event_id {
        Some(position) if can_replay(position, newest_position) => Start::ReplayAfter(position),
        _ => {
            let mut snapshots = fetch_snapshots(&client).await?;
            snapshots.agents.retain(|agent| filter.allows_agent(&agent.agent_id));
            opening += &snapshot_frames(&snapshots, last_event_id);
            Start::LiveAfter(snapshots.position)
        }
    };

    let observer = Observer::new(client, filter, live_frames, start);
    let later_chunks = stream::unfold(observer, async |mut observer| {
        let chunk = observer.next_chunk().await?;
        Some((chunk, observer))
    });
    let chunks = stream::iter([Bytes::from(opening)]).chain(later_chunks);
    let body = Body::from_stream(chunks.map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-store")], body))
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>, Refusal> {
    let text = headers.get("last-event-id").and_then(|value| value.to_str().ok()).unwrap_or_default().trim();
    if text.is_empty() {
        return Ok(None);
    }
    let id = text.parse().map_err(|_| Refusal::invalid("Last-Event-ID", "send back an id that the stream gave"))?;
    Ok(Some(id))
}

/// An id can be beyond the newest position, for example after the bus has been restored from a backup.
fn can_replay(last_event_id: u64, newest_position: u64) -> bool {
    newest_position.checked_sub(last_event_id).is_some_and(|missed| missed <= MAX_REPLAYED_EVENTS)
}

/// The `snapshot` frame. If the client asked to resume, a `gap` frame comes first, to say that it has missed events.
fn snapshot_frames(snapshots: &Snapshots, last_event_id: Option<u64>) -> String {
    let position = snapshots.position;
    let mut text = String::new();
    if let Some(id) = last_event_id {
        text += &format!("event: gap\ndata: {}\n\n", json!({ "lastEventId": id, "resumesAfter": position }));
    }
    text += &format!("event: snapshot\nid: {position}\ndata: {}\n\n", json!(snapshots.agents));
    text
}
