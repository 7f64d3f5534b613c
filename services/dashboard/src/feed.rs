//! `/dashboard/feed`: server-sent events that give the page the status whenever it changes, and the new ledger events.

use std::{convert::Infallible, time::Duration};

use axum::response::{
    IntoResponse, Sse,
    sse::{Event, KeepAlive},
};
use crewbus_http::incoming::{CallerClient, HttpRefusal};
use crewbus_nats::Client;
use crewbus_protocol::{Name, Refusal, access::Whoami, delegation::TaskSummary, ledger::LoggedEvent};
use crewbus_views::{
    questions::{OpenQuestion, describe_actions, describe_source},
    status::{ChangeWatcher, Status},
    target::TargetFilter,
};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use crate::feed_event::{FeedEvent, MAX_EVENTS};

/// A feed that has just opened starts this many of the ledger's messages before its end.
const BACKLOG_MESSAGES: u64 = 400;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(4);

/// What an update has besides the status. It is `Update` in `page/types.d.ts`.
#[derive(Serialize)]
struct Update<'a> {
    questions: Vec<OpenEscalation<'a>>,
    reviews: &'a [TaskSummary],
    /// The names in the registry.
    names: &'a [Name],
    /// Newest first.
    events: Vec<FeedEvent>,
    #[serde(rename = "movesTasks")]
    has_task_events: bool,
}

/// `OpenEscalation` in `page/types.d.ts`.
#[derive(Serialize)]
struct OpenEscalation<'a> {
    asked: &'a OpenQuestion,
    /// Who asked and about which branch, in words.
    by: String,
    /// For each option, what the bus does if it is chosen.
    effects: Vec<Option<String>>,
}

impl<'a> OpenEscalation<'a> {
    fn new(open: &'a OpenQuestion) -> Self {
        let options = &open.escalation.question.options;
        let effects = options.iter().map(|option| describe_actions(&option.carries_out)).collect();
        Self { asked: open, by: describe_source(&open.escalation), effects }
    }
}

/// Sends a `hello` that says who is signed in, and then an `update` at once and after each change.
pub async fn follow(CallerClient(caller): CallerClient) -> Result<impl IntoResponse, HttpRefusal> {
    let client = caller?;
    let member = client.call(&Whoami {}).await?.member;
    let viewer = json!({ "member": member, "workspace": client.workspace() });
    let hello = Event::default().event("hello").data(viewer.to_string());
    let first_update = build_update(&client, &[]).await?;

    let watcher = ChangeWatcher::start(&client, BACKLOG_MESSAGES).await?;
    let later_updates = stream::unfold((client, watcher), async |(client, mut watcher)| {
        // The stream ends if the bus stops answering or the token stops working. The page notices that, and learns the
        // reason when it reconnects.
        let update = next_update(&client, &mut watcher).await.ok()?;
        Some((update, (client, watcher)))
    });

    let events = stream::iter([hello, first_update]).chain(later_updates).map(Ok::<_, Infallible>);
    Ok(Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_INTERVAL)))
}

async fn next_update(client: &Client, watcher: &mut ChangeWatcher) -> Result<Event, Refusal> {
    let new_events = watcher.next_change().await?;
    watcher.throttled(build_update(client, &new_events)).await
}

/// The data of an update is a JSON array of two objects: the status, and an [`Update`].
async fn build_update(client: &Client, new_events: &[LoggedEvent]) -> Result<Event, Refusal> {
    let status = Status::gather(client, &TargetFilter::default()).await?;
    let update = Update {
        questions: status.questions.iter().map(OpenEscalation::new).collect(),
        reviews: &status.to_review,
        names: &status.registered,
        events: new_events.iter().rev().filter_map(FeedEvent::from_logged).take(MAX_EVENTS).collect(),
        has_task_events: new_events.iter().any(|event| event.kind.starts_with("task_")),
    };
    Ok(Event::default().event("update").json_data((&status, update)).expect("an update is plain data"))
}
