//! The Chief's digest: what has happened since they last looked, and what waits for them now.

use std::collections::BTreeMap;

use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, ServiceName, TaskId, Timestamp,
    delegation::{Show, WatchBoard},
    entity::ListPolicies,
    ledger::{LoggedEvent, Read},
    mail, shorten,
    task::TaskState,
};
use serde::{Deserialize, Serialize};

use crate::{
    events::{describe_event, for_each_event},
    questions::open_questions,
    status::{Need, work_needs},
    target::TargetFilter,
};

/// How many items of each list a digest shows.
pub const MAX_LISTED_ITEMS: usize = 10;
const MAX_TITLE_CHARS: usize = 100;

/// The kinds of event that get a line of their own, besides finished tasks.
const NOTABLE_KINDS: [&str; 9] = [
    "task_failed",
    "task_abandoned",
    "task_canceled",
    "assumption_failed",
    "assumption_stale",
    "ship_ended",
    "exchange_capped",
    "agent_paused",
    "entity_conflict",
];

/// Where a digest ended. The caller stores it, so that the next digest can start there.
#[derive(Default, Serialize, Deserialize)]
pub struct Bookmark {
    cursor: String,
    at: Timestamp,
}

/// Where in the ledger a digest starts.
pub enum DigestStart {
    Beginning,
    Time(Timestamp),
    Bookmark(Bookmark),
}

#[derive(Default, Serialize)]
pub struct Digest {
    /// Absent if it covers the whole ledger.
    pub since: Option<Timestamp>,
    pub done: Vec<TaskId>,
    /// How many events there were of each kind.
    #[serde(rename = "events")]
    event_counts: BTreeMap<String, usize>,
    pub needs_you: Vec<Need>,
    /// The id and title of each of the first [`MAX_LISTED_ITEMS`] tasks in `done`.
    #[serde(skip)]
    pub done_titles: Vec<String>,
    /// How many attempts failed, were rejected or were lost.
    #[serde(skip)]
    pub unsuccessful_attempts: usize,
    /// A sentence for each notable event, oldest first.
    #[serde(skip)]
    pub notable_events: Vec<String>,
    /// How many tasks are in each unfinished state that has any.
    #[serde(skip)]
    pub unfinished_tasks: BTreeMap<TaskState, usize>,
    #[serde(skip)]
    pub unread_messages: Option<usize>,
    #[serde(skip)]
    pub end: Bookmark,
}

impl Digest {
    pub async fn gather(client: &Client, start: DigestStart) -> Result<Self, Refusal> {
        let mut digest = Self::default();
        let mut request = Read::default();
        match start {
            DigestStart::Beginning => {}
            DigestStart::Time(time) => {
                digest.since = Some(time);
                request.since = Some(time);
            }
            DigestStart::Bookmark(bookmark) => {
                digest.since = Some(bookmark.at);
                request.cursor = Some(bookmark.cursor);
            }
        }

        let now = chrono::Utc::now();
        let cursor = for_each_event(client, request, |event| digest.add_event(&event)).await?;
        digest.end = Bookmark { cursor, at: now };

        let board = client.call(&WatchBoard::default()).await?;
        let mail = client.call(&mail::Summary {}).await?;
        let policies = client.call(&ListPolicies {}).await?;
        let questions = open_questions(client, &TargetFilter::default()).await?;
        digest.needs_you = work_needs(&questions, &board, &policies);
        digest.unfinished_tasks = board.tasks;
        digest.unfinished_tasks.retain(|state, count| state.is_open() && *count > 0);
        digest.unread_messages = mail.unread.get(client.me()).copied();

        for id in digest.done.iter().take(MAX_LISTED_ITEMS) {
            let task = client.call(&Show { id: id.clone() }).await?.task;
            digest.done_titles.push(format!("{id} {}", shorten(&task.title, MAX_TITLE_CHARS)));
        }
        Ok(digest)
    }

    fn add_event(&mut self, event: &LoggedEvent) {
        *self.event_counts.entry(event.kind.clone()).or_default() += 1;

        let kind = event.kind.as_str();
        if kind == "task_done"
            && let Some(task_id) = task_id_of(event)
        {
            self.done.push(task_id);
        }
        if kind == "task_attempt_ended" && matches!(outcome_of(event), Some("failed" | "rejected" | "lost")) {
            self.unsuccessful_attempts += 1;
        }
        if NOTABLE_KINDS.contains(&kind)
            && let Some(sentence) = describe_event(event)
        {
            let is_by_memory_service = event.agent_id == ServiceName::Memory.sender_name().as_str();
            let who = if is_by_memory_service { "the bus" } else { &event.agent_id };
            self.notable_events.push(format!("{who} {sentence}"));
        }
    }
}

fn task_id_of(event: &LoggedEvent) -> Option<TaskId> {
    event.fields.get("task_id")?.as_str()?.parse().ok()
}

fn outcome_of(event: &LoggedEvent) -> Option<&str> {
    event.fields.get("attempt")?["outcome"].as_str()
}
