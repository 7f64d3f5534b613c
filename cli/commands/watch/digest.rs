//! The Chief's brief: what has happened since they last looked, and what waits for them now.

use std::collections::BTreeMap;

use anyhow::Result;
use crewbus_local::{files::write_private, home::Home};
use crewbus_nats::Client;
use crewbus_protocol::{
    ServiceName, TaskId, Timestamp,
    delegation::{Show, WatchBoard},
    ledger::{LoggedEvent, Read},
    mail::Summary,
    pluralize, shorten,
};
use crewbus_views::{
    events::describe_event,
    questions::open_questions,
    status::{Need, needs},
    text::ago,
};
use serde::{Deserialize, Serialize};

use crate::{
    commands::watch::log::each_event,
    output::{BOLD, DIM, GOOD, WARN, paint, sanitize_line, wrap},
    session::Session,
};

const LISTED: usize = 10;
/// What is worth a line of its own, besides finished tasks.
const NOTABLE: [&str; 9] = [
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

/// Where the last look ended.
#[derive(Serialize, Deserialize)]
struct Bookmark {
    cursor: String,
    at: Timestamp,
}

#[derive(Default, Serialize)]
struct Digest {
    text: String,
    since: Option<Timestamp>,
    done: Vec<TaskId>,
    /// How many events there were of each kind.
    events: BTreeMap<String, usize>,
    needs_you: Vec<Need>,
    #[serde(skip)]
    notable: Vec<String>,
    #[serde(skip)]
    redone: usize,
}

impl Digest {
    fn take(&mut self, event: LoggedEvent) {
        *self.events.entry(event.kind.clone()).or_default() += 1;
        let task_id = || event.fields.get("task_id")?.as_str()?.parse::<TaskId>().ok();
        match event.kind.as_str() {
            "task_done" => self.done.extend(task_id()),
            "task_attempt_ended" => {
                self.redone += usize::from(matches!(
                    event.fields["attempt"]["outcome"].as_str(),
                    Some("failed" | "rejected" | "lost")
                ));
            }
            kind if NOTABLE.contains(&kind) => {
                let who = if event.agent_id == ServiceName::Memory.sender_name().as_str() {
                    "the bus"
                } else {
                    &event.agent_id
                };
                self.notable.extend(describe_event(&event).map(|story| format!("{who} {story}")));
            }
            _ => {}
        }
    }
}

fn section(heading: String, total: usize, items: impl Iterator<Item = String>, rest: &str) -> Vec<String> {
    let items = items.take(LISTED).map(|item| wrap(&format!("  {}", sanitize_line(item)), 4));
    let more = (total > LISTED).then(|| paint(DIM, format!("  …and {} more: {rest}", total - LISTED)));
    [format!("\n{heading}")].into_iter().chain(items).chain(more).filter(|_| total > 0).collect()
}

pub async fn run(client: &Client, since: Option<Timestamp>, counts_as_a_look: bool, session: &Session) -> Result<()> {
    let file = Home::find()?.join(format!("looked/{}/{}", client.workspace(), client.me()));
    let last = std::fs::read(&file)
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Bookmark>(&bytes).ok())
        .filter(|_| since.is_none());
    let (mut digest, now) =
        (Digest { since: since.or(last.as_ref().map(|last| last.at)), ..Digest::default() }, chrono::Utc::now());
    let cursor = each_event(client, Read { since, cursor: last.map(|last| last.cursor), ..Read::default() }, |event| {
        digest.take(event)
    })
    .await?;
    let (board, mail) = (client.call(&WatchBoard::default()).await?, client.call(&Summary {}).await?);
    let policies = client.call(&crewbus_protocol::entity::ListPolicies {}).await?;
    digest.needs_you = needs(&open_questions(client).await?, &board, &policies);
    let mut titles = Vec::new();
    for id in digest.done.iter().take(LISTED) {
        titles.push(format!("{id} {}", shorten(&client.call(&Show { id: id.clone() }).await?.task.title, 100)));
    }

    let Digest { done, redone, notable, needs_you, .. } = &digest;
    let since = digest.since.map_or("So far".to_owned(), |since| format!("Since {}", ago(since)));
    let mut lines = vec![format!(
        "{since}: {} done and verified; {} went wrong.",
        pluralize(done.len(), "task"),
        pluralize(*redone, "attempt")
    )];
    lines.extend(section(paint(BOLD, "Done"), done.len(), titles.into_iter(), "crewbus task list --state done"));
    lines.extend(section(paint(BOLD, "Also"), notable.len(), notable.iter().rev().cloned(), "crewbus log"));
    lines.extend(section(
        paint(WARN.bold(), "Needs you"),
        needs_you.len(),
        needs_you.iter().map(|need| need.summary.clone()),
        "crewbus status",
    ));
    let left =
        board.tasks.iter().filter(|(state, n)| state.is_open() && **n > 0).map(|(state, n)| format!("{n} {state}"));
    let left = left
        .reduce(|text, next| format!("{text}, {next}"))
        .map(|left| format!("Unfinished: {left}. "))
        .unwrap_or_default();
    let unread = mail
        .unread
        .get(client.me())
        .map(|n| format!("`crewbus inbox` has {}. ", pluralize(*n, "message")))
        .unwrap_or_default();
    let next = match needs_you.first() {
        None => paint(GOOD, "Nothing needs you."),
        Some(first) if first.kind == "decision" => "Answer with `crewbus chief`.".to_owned(),
        Some(_) => "`crewbus status` says how to settle each.".to_owned(),
    };
    lines.push(format!("\n{left}{unread}{next}"));
    let text = lines.join("\n");
    digest.text = anstream::adapter::strip_str(&text).to_string();
    session.show(&digest, |_| text.clone())?;
    if counts_as_a_look {
        write_private(&file, &serde_json::to_string(&Bookmark { cursor, at: now })?)?;
    }
    Ok(())
}
