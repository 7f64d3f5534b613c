//! What the page is sent: the status whenever it changes, and the ledger's events in words.

use std::{collections::VecDeque, convert::Infallible};

use axum::{
    Json,
    extract::Query,
    response::{
        IntoResponse, Sse,
        sse::{Event, KeepAlive},
    },
};
use crewbus_http::incoming::{CallerClient, HttpRefusal};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    access::Whoami,
    ledger::{LoggedEvent, Read},
};
use crewbus_views::{
    events::describe_event,
    questions::{asked_by, describe_actions},
    status::{Changes, gather},
};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

/// Of the ledger's messages, for a stream that has just opened.
const BACKLOG: u64 = 400;
const EVENTS: usize = 300;
const KEEP_ALIVE: std::time::Duration = std::time::Duration::from_secs(4);

/// With no `text` for one that only moves the timeline's bars.
fn told(event: &LoggedEvent) -> Option<Value> {
    let (report, text) = (
        event.fields.get("event").filter(|_| event.kind == "status_changed").unwrap_or(&Value::Null),
        describe_event(event),
    );
    let lifecycle = match report["type"].as_str() {
        Some("register") => Some("online"),
        Some("deregister") => Some("offline"),
        Some("heartbeat") => report["lifecycle"].as_str(),
        _ => report["to"].as_str().filter(|_| report["dimension"] == "lifecycle"),
    };
    (text.is_some() || lifecycle.is_some()).then(|| {
        json!({
            "cursor": event.cursor, "ts": event.ts, "agent": event.agent_id, "by": event.acted_by, "service": event.service,
            "kind": report["type"].as_str().unwrap_or(&event.kind), "text": text, "task": event.fields.get("task_id"),
            "lifecycle": lifecycle,
        })
    })
}

async fn update(client: &Client, events: &[LoggedEvent]) -> Result<Event, Refusal> {
    let status = gather(client).await?;
    let questions = status.questions.iter().map(|item| {
        let options = item.escalation.question.options.iter();
        let effects: Vec<_> = options.map(|option| describe_actions(&option.carries_out)).collect();
        json!({ "asked": item, "by": asked_by(&item.escalation), "effects": effects })
    });
    let moves_tasks = events.iter().any(|event| event.kind.starts_with("task_"));
    let events: Vec<_> = events.iter().rev().filter_map(told).take(EVENTS).collect();
    let others = json!({
        "questions": questions.collect::<Vec<_>>(), "reviews": status.to_review, "names": status.registered,
        "events": events, "movesTasks": moves_tasks,
    });
    Ok(Event::default().event("update").json_data((&status, others)).expect("it is plain data"))
}

/// It ends if the bus stops answering or the token stops working, and the page then says so.
pub async fn follow(CallerClient(caller): CallerClient) -> Result<impl IntoResponse, HttpRefusal> {
    let client = caller?;
    let hello = json!({ "member": client.call(&Whoami {}).await?.member, "workspace": client.workspace() });
    let opening = [Event::default().event("hello").data(hello.to_string()), update(&client, &[]).await?];
    let changes = Changes::follow(&client, BACKLOG).await?;
    let updates = stream::unfold((client, changes), async |(client, mut changes)| {
        let events = changes.next().await.ok()?;
        Some((changes.paced(update(&client, &events)).await.ok()?, (client, changes)))
    });
    Ok(Sse::new(stream::iter(opening).chain(updates).map(Ok::<_, Infallible>))
        .keep_alive(KeepAlive::new().interval(KEEP_ALIVE)))
}

#[derive(Deserialize)]
pub struct Stretch {
    agent: String,
    /// How many of the ledger's messages to look through.
    recent: u64,
}

/// Newest first.
pub async fn timeline(
    CallerClient(caller): CallerClient,
    Query(Stretch { agent, recent }): Query<Stretch>,
) -> Result<Json<Value>, HttpRefusal> {
    let (client, mut events) = (caller?, VecDeque::new());
    let mut read = Read { agent_id: Some(agent), recent: Some(recent), ..Read::default() };
    loop {
        let page = client.call(&read).await?;
        page.events.iter().filter_map(told).for_each(|event| events.push_front(event));
        events.truncate(EVENTS);
        if !page.more {
            let is_whole =
                page.cursor.split('.').next().and_then(|end| end.parse().ok()).is_some_and(|end: u64| end <= recent);
            return Ok(Json(json!({ "hasEarlier": !is_whole && events.len() < EVENTS, "events": events })));
        }
        read.cursor = Some(page.cursor);
    }
}
