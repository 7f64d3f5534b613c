//! `/v1/stream`: ASP events as server-sent events. An id is a position in the ledger, so it outlasts a restart.

mod hub;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Query, State},
    http::{HeaderMap, header},
    response::IntoResponse,
};
use bytes::Bytes;
use crewbus_http::incoming::CallerClient;
use crewbus_nats::Client;
use crewbus_protocol::{Refusal, access::Whoami, asp::EventType, status::History};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::{
    sync::broadcast::{Receiver, error::TryRecvError},
    time::{Instant, timeout_at},
};

pub use self::hub::Hubs;
use self::hub::{DIMENSIONS, Frame, recorded_after};
use crate::{
    Gateway,
    asp::{Failure, snapshots},
};

/// An observer that has missed more than this is better served by a snapshot.
const LONGEST_REPLAY: u64 = 100_000;
/// How often a comment is sent, and the token is checked again.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// Frames that are waiting go out together, up to this.
const CHUNK_BYTES: usize = 64 * 1_024;

/// An empty list lets everything through.
#[derive(Default)]
struct Filter {
    agents: Vec<String>,
    types: Vec<EventType>,
    dimensions: Vec<&'static str>,
}

impl Filter {
    fn read(query: &[(String, String)]) -> Result<Self, Refusal> {
        let mut filter = Self::default();
        for (key, value) in query {
            let invalid = |why| Refusal::invalid(key, why);
            match key.as_str() {
                "agentId" if !value.is_empty() => filter.agents.push(value.clone()),
                "type" => filter
                    .types
                    .extend(value.split(',').map(str::parse).collect::<Result<Vec<EventType>, _>>().map_err(invalid)?),
                "dimension" => {
                    for word in value.split(',') {
                        let known = DIMENSIONS.into_iter().find(|known| known.eq_ignore_ascii_case(word));
                        filter
                            .dimensions
                            .push(known.ok_or_else(|| invalid(format!("choose among {}", DIMENSIONS.join(", "))))?);
                    }
                }
                _ => {}
            }
        }
        Ok(filter)
    }

    fn admits(&self, frame: &Frame) -> bool {
        has(&self.agents, &frame.agent_id)
            && has(&self.types, &frame.event_type)
            && (self.dimensions.is_empty() || frame.dimensions.iter().any(|own| self.dimensions.contains(own)))
    }
}

fn has<T: PartialEq>(wanted: &[T], own: &T) -> bool {
    wanted.is_empty() || wanted.contains(own)
}

struct Observer {
    client: Client,
    filter: Filter,
    live: Receiver<Arc<Frame>>,
    /// That of the last recorded event that it has been sent or spared.
    position: u64,
    is_replaying: bool,
    check_at: Instant,
}

impl Observer {
    fn add(&mut self, frame: &Frame, chunk: &mut Vec<u8>) {
        if (!frame.placement.recorded || frame.placement.position > self.position) && self.filter.admits(frame) {
            chunk.extend(&frame.text);
        }
        self.position = self.position.max(frame.placement.position);
    }

    /// `None` ends the stream. The observer then comes back with its last id, and has lost only heartbeats.
    async fn next_chunk(&mut self) -> Option<Bytes> {
        let mut chunk = Vec::new();
        while chunk.is_empty() {
            if self.check_at <= Instant::now() {
                self.client.call(&Whoami {}).await.ok()?;
                self.check_at = Instant::now() + KEEP_ALIVE;
                return Some(Bytes::from_static(b": keep-alive\n\n"));
            }
            if self.is_replaying {
                // What comes live meanwhile is in the history too, so a long replay cannot leave it behind.
                self.live = self.live.resubscribe();
                let (frames, newest) = recorded_after(self.position, &self.client).await.ok()?;
                frames.iter().for_each(|frame| self.add(frame, &mut chunk));
                self.is_replaying = self.position < newest && frames.first().map(|_| true)?;
            } else if let Ok(frame) = timeout_at(self.check_at, self.live.recv()).await {
                self.add(&*frame.ok()?, &mut chunk);
                while chunk.len() < CHUNK_BYTES {
                    match self.live.try_recv() {
                        Ok(frame) => self.add(&frame, &mut chunk),
                        Err(TryRecvError::Lagged(_)) => return None,
                        Err(_) => break,
                    }
                }
            }
        }
        Some(chunk.into())
    }
}

pub async fn observe(
    State(gateway): State<Gateway>,
    CallerClient(caller): CallerClient,
    headers: HeaderMap,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<impl IntoResponse, Failure> {
    let (client, filter) = (caller?, Filter::read(&query)?);
    let last =
        headers.get("last-event-id").map(|id| id.to_str().unwrap_or_default().trim()).filter(|id| !id.is_empty());
    let last = last
        .map(|id| {
            id.parse::<u64>().map_err(|_| Refusal::invalid("Last-Event-ID", "send back an id that the stream gave"))
        })
        .transpose()?;
    let newest = client.call(&History { after: None }).await?.position;
    let live = gateway.hubs.listen(client.workspace()).await?;

    let resumed = last.filter(|last| newest.checked_sub(*last).is_some_and(|missed| missed <= LONGEST_REPLAY));
    let (mut opening, mut position) = ("retry: 1000\n\n".to_owned(), resumed.unwrap_or_default());
    if resumed.is_none() {
        let (mut agents, at) = snapshots(&client).await?;
        agents.retain(|agent| has(&filter.agents, &agent.agent_id));
        opening.extend(
            last.map(|last| format!("event: gap\ndata: {}\n\n", json!({ "lastEventId": last, "resumesAfter": at }))),
        );
        opening += &format!("event: snapshot\nid: {at}\ndata: {}\n\n", json!(agents));
        position = at;
    }
    let observer = Observer {
        client,
        filter,
        live,
        position,
        is_replaying: resumed.is_some(),
        check_at: Instant::now() + KEEP_ALIVE,
    };
    let rest = stream::unfold(observer, async |mut observer| Some((observer.next_chunk().await?, observer)));
    let body = Body::from_stream(stream::iter([opening.into()]).chain(rest).map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-store")], body))
}
