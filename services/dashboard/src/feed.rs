//! `/dashboard/feed`: server-sent events that give the page the status whenever it changes, and the new ledger events.

use std::{convert::Infallible, time::Duration};

use axum::{
    extract::Query,
    response::{
        IntoResponse, Sse,
        sse::{Event, KeepAlive},
    },
};
use crewbus_http::incoming::{CallerClient, HttpRefusal};
use crewbus_nats::Client;
use crewbus_protocol::{Refusal, access::Whoami};
use crewbus_views::status::{ChangeWatcher, Changes};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use crate::{
    timeline::{self, message_number},
    update,
};

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(4);

#[derive(Deserialize)]
pub struct FeedQuery {
    /// From a page that reconnects: the `cursor` of the last update that it got.
    cursor: Option<String>,
}

/// Sends a `hello` that says who is signed in, and an `update` at once and after each change. A page that is not
/// resuming also gets the latest events from before it connected, as a `history`.
pub async fn follow(
    CallerClient(caller): CallerClient,
    Query(FeedQuery { cursor }): Query<FeedQuery>,
) -> Result<impl IntoResponse, HttpRefusal> {
    let client = caller?;
    let member = client.call(&Whoami {}).await?.member;
    let viewer = json!({ "member": member, "workspace": client.workspace() });
    let hello = Event::default().event("hello").data(viewer.to_string());

    let mut watcher = ChangeWatcher::start(&client).await?;
    // A cursor beyond the end is from before the ledger was restored.
    let cursor = cursor.filter(|cursor| message_number(cursor) <= message_number(watcher.cursor()));
    let history_reader = cursor.is_none().then(|| client.clone());
    if let Some(cursor) = cursor {
        watcher.resume_at(cursor);
    }
    let first_update = update::build(&client, &Changes::default(), watcher.cursor()).await?;

    let history = stream::iter(history_reader).filter_map(async |client| {
        // Without it the page says that it has no earlier events, which is better than no feed.
        let timeline = timeline::latest_events(&client).await.ok()?;
        Event::default().event("history").json_data(timeline).ok()
    });
    let later_updates = stream::unfold((client, watcher), async |(client, mut watcher)| {
        // The stream ends if the bus stops answering or the token stops working. The page notices that, and learns the
        // reason when it reconnects.
        let update = next_update(&client, &mut watcher).await.ok()?;
        Some((update, (client, watcher)))
    });

    let events = stream::iter([hello, first_update]).chain(stream::select(history, later_updates));
    Ok(Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_INTERVAL)))
}

async fn next_update(client: &Client, watcher: &mut ChangeWatcher) -> Result<Event, Refusal> {
    let changes = watcher.next_change().await?;
    let cursor = watcher.cursor().to_owned();
    watcher.throttled(update::build(client, &changes, &cursor)).await
}
