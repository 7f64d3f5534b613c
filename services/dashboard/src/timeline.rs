//! The latest events: those of one agent for `/dashboard/timeline`, and everyone's for a feed that has just opened.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use axum::{Json, extract::Query};
use crewbus_http::incoming::{CallerClient, HttpRefusal};
use crewbus_nats::Client;
use crewbus_protocol::{Refusal, ledger::Read};
use crewbus_views::events::for_each_event;
use serde::{Deserialize, Serialize};

use crate::feed_event::{FeedEvent, MAX_EVENTS};

/// A quiet bus still writes messages, which hold no event. So the search for the latest events begins with this many
/// messages, and widens until it has found enough or has taken too long.
const FIRST_LOOKBACK_MESSAGES: u64 = 400;
const LOOKBACK_FACTOR: u64 = 4;
const ENOUGH_EVENTS: usize = 50;
const MAX_SEARCH_TIME: Duration = Duration::from_secs(2);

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
    Ok(Json(search(&client, Some(agent), recent).await?))
}

pub async fn latest_events(client: &Client) -> Result<Timeline, Refusal> {
    let started_at = Instant::now();
    let mut recent = FIRST_LOOKBACK_MESSAGES;
    loop {
        let timeline = search(client, None, recent).await?;
        if !timeline.has_earlier || timeline.events.len() >= ENOUGH_EVENTS || started_at.elapsed() > MAX_SEARCH_TIME {
            return Ok(timeline);
        }
        recent *= LOOKBACK_FACTOR;
    }
}

async fn search(client: &Client, agent_id: Option<String>, recent: u64) -> Result<Timeline, Refusal> {
    let request = Read { agent_id, recent: Some(recent), ..Read::default() };
    let mut events = VecDeque::new();
    let end_cursor = for_each_event(client, request, |logged| {
        if let Some(event) = FeedEvent::from_logged(&logged) {
            events.push_front(event);
            events.truncate(MAX_EVENTS);
        }
    })
    .await?;

    let searched_whole_ledger = message_number(&end_cursor).is_some_and(|last| last <= recent);
    let has_earlier = !searched_whole_ledger && events.len() < MAX_EVENTS;
    Ok(Timeline { has_earlier, events })
}

/// A cursor begins with the number of one of the ledger's messages.
pub fn message_number(cursor: &str) -> Option<u64> {
    cursor.split('.').next()?.parse().ok()
}
