//! `/dashboard/timeline`: the latest events of one agent.

use std::collections::VecDeque;

use axum::{Json, extract::Query};
use crewbus_http::incoming::{CallerClient, HttpRefusal};
use crewbus_protocol::ledger::Read;
use crewbus_views::events::for_each_event;
use serde::{Deserialize, Serialize};

use crate::feed_event::{FeedEvent, MAX_EVENTS};

#[derive(Deserialize)]
pub struct TimelineQuery {
    agent: String,
    /// How many of the ledger's latest messages to search.
    recent: u64,
}

/// `Timeline` in `page/types.d.ts`.
#[derive(Serialize)]
pub struct Timeline {
    /// Whether searching further back in the ledger could find more.
    #[serde(rename = "hasEarlier")]
    has_earlier: bool,
    /// Newest first.
    events: VecDeque<FeedEvent>,
}

pub async fn read(
    CallerClient(caller): CallerClient,
    Query(TimelineQuery { agent, recent }): Query<TimelineQuery>,
) -> Result<Json<Timeline>, HttpRefusal> {
    let client = caller?;
    let request = Read { agent_id: Some(agent), recent: Some(recent), ..Read::default() };
    let mut events = VecDeque::new();
    let end_cursor = for_each_event(&client, request, |logged| {
        if let Some(event) = FeedEvent::from_logged(&logged) {
            events.push_front(event);
            events.truncate(MAX_EVENTS);
        }
    })
    .await?;

    let searched_whole_ledger = message_number(&end_cursor).is_some_and(|last| last <= recent);
    let has_earlier = !searched_whole_ledger && events.len() < MAX_EVENTS;
    Ok(Json(Timeline { has_earlier, events }))
}

/// A cursor begins with the number of one of the ledger's messages.
fn message_number(cursor: &str) -> Option<u64> {
    cursor.split('.').next()?.parse().ok()
}
