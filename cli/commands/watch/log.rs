//! `crewbus log`.

use std::time::Duration;

use anyhow::Result;
use chrono::Local;
use crewbus_local::time::parse_past_time;
use crewbus_nats::Client;
use crewbus_protocol::{
    Timestamp,
    ledger::{LoggedEvent, Read},
};
use crewbus_views::events::describe_event;

use crate::{
    output::{BOLD, DIM, note, paint, print, sanitize_line, wrap},
    session::{Intent, Session},
};

const FOLLOW_WAIT: Duration = Duration::from_secs(3_600);

#[derive(clap::Args)]
pub struct Args {
    /// Only this kind of event, such as task_done, or those that begin so, such as task
    #[arg(long)]
    kind: Option<String>,
    /// Only events by or about this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// From a time (2026-01-05, 2026-01-05T09:00:00Z), from a while ago (2h), or from after a cursor
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Since>,
    /// Go on printing events as they happen
    #[arg(long, short)]
    follow: bool,
}

#[derive(Clone)]
enum Since {
    Time(Timestamp),
    Cursor(String),
}

fn since(text: &str) -> Result<Since, String> {
    if text.split_once('.').is_some_and(|(seq, place)| seq.parse::<u64>().is_ok() && place.parse::<u64>().is_ok()) {
        return Ok(Since::Cursor(text.to_owned()));
    }
    parse_past_time(text).map(Since::Time)
}

/// Reads to the end of the ledger, and gives the cursor there.
pub async fn each_event(client: &Client, mut request: Read, mut take: impl FnMut(LoggedEvent)) -> Result<String> {
    loop {
        let page = client.call(&request).await?;
        page.events.into_iter().for_each(&mut take);
        if !page.more {
            return Ok(page.cursor);
        }
        request.cursor = Some(page.cursor);
    }
}

/// Time, agent, and what happened.
pub fn describe(event: &LoggedEvent, story: &str) -> String {
    let time = event.ts.with_timezone(&Local);
    let time = time.format(if time.date_naive() == Local::now().date_naive() { "%T" } else { "%F %T" });
    let by = event.acted_by.as_ref().map(|name| paint(DIM, format!(" (by {name})"))).unwrap_or_default();
    wrap(
        &format!(
            "{} {} {}{by}",
            paint(DIM, time),
            paint(BOLD, format!("{:8}", sanitize_line(&event.agent_id))),
            sanitize_line(story)
        ),
        18,
    )
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let mut request =
        Read { kind: args.kind.map(|kind| kind.to_ascii_lowercase()), agent_id: args.agent, ..Read::default() };
    match args.since {
        Some(Since::Time(time)) => request.since = Some(time),
        Some(Since::Cursor(cursor)) => request.cursor = Some(cursor),
        None => {}
    }
    let mut found = false;
    loop {
        let page = match client.wait(&request, if args.follow { FOLLOW_WAIT } else { Duration::ZERO }).await {
            Err(refusal) if args.follow && refusal.code.is_transient() => continue,
            page => page?,
        };
        for event in &page.events {
            match (session.json, describe_event(event)) {
                (true, _) => print(&serde_json::to_string(event)?)?,
                (false, Some(story)) => print(&describe(event, &story))?,
                (false, None) if request.kind.as_ref() == Some(&event.kind) => {
                    print(&describe(event, &serde_json::to_string(&event.fields)?))?
                }
                (false, None) => {}
            }
        }
        found |= !page.events.is_empty();
        if !page.more && !args.follow {
            if !found && !session.json {
                note(
                    "No event matches. Kinds begin task, lease, message, escalation, assumption, entity, status, \
                     agent or token.",
                );
            }
            return Ok(());
        }
        request.cursor = Some(page.cursor);
    }
}
