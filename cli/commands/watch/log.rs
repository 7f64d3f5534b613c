//! `crewbus log`: prints the ledger's events.

use std::time::Duration;

use anyhow::Result;
use chrono::Local;
use crewbus_local::time::parse_past_time;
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
/// The width of a time and a short name, so that a wrapped sentence lines up with its start.
const SENTENCE_COLUMN: usize = 18;

#[derive(clap::Args)]
pub struct Args {
    /// Show only one kind of event (task_done), or all the kinds that begin with a word (task)
    #[arg(long)]
    kind: Option<String>,
    /// Show only the events by or about this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Start from a time (2026-01-05, 2026-01-05T09:00:00Z), from a while ago (2h), or after an event's cursor, which
    /// --json shows
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Since>,
    /// Keep running, and print new events as they happen
    #[arg(long, short)]
    follow: bool,
}

#[derive(Clone)]
enum Since {
    Time(Timestamp),
    Cursor(String),
}

fn parse_since(text: &str) -> Result<Since, String> {
    if is_cursor(text) { Ok(Since::Cursor(text.to_owned())) } else { parse_past_time(text).map(Since::Time) }
}

/// A cursor is two numbers with a dot between them.
fn is_cursor(text: &str) -> bool {
    let Some((message, position)) = text.split_once('.') else { return false };
    message.parse::<u64>().is_ok() && position.parse::<u64>().is_ok()
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let kind = args.kind.map(|kind| kind.to_ascii_lowercase());
    let mut request = Read { kind, agent_id: args.agent, ..Read::default() };
    match args.since {
        Some(Since::Time(time)) => request.since = Some(time),
        Some(Since::Cursor(cursor)) => request.cursor = Some(cursor),
        None => {}
    }

    let wait = if args.follow { FOLLOW_WAIT } else { Duration::ZERO };
    let mut found_any = false;
    loop {
        let page = match client.wait(&request, wait).await {
            Ok(page) => page,
            Err(refusal) if args.follow && refusal.code.is_transient() => continue,
            Err(refusal) => return Err(refusal.into()),
        };
        for event in &page.events {
            found_any = true;
            print_event(event, request.kind.as_deref(), session)?;
        }
        if !page.more && !args.follow {
            break;
        }
        request.cursor = Some(page.cursor);
    }

    if !found_any && !session.json {
        note(
            "No event matches. Common values for --kind are task, lease, message, escalation, assumption, entity, \
             status, agent and token.",
        );
    }
    Ok(())
}

fn print_event(event: &LoggedEvent, requested_kind: Option<&str>, session: &Session) -> Result<()> {
    if session.json {
        print(&serde_json::to_string(event)?)?;
    } else if let Some(sentence) = describe_event(event) {
        print(&describe(event, &sentence))?;
    } else if requested_kind == Some(&event.kind) {
        // An internal step has no sentence. It is shown only to someone who has asked for its exact kind.
        print(&describe(event, &serde_json::to_string(&event.fields)?))?;
    }
    Ok(())
}

/// One line of the log: the event's time, its agent, and the sentence that says what happened.
pub fn describe(event: &LoggedEvent, sentence: &str) -> String {
    let local_time = event.ts.with_timezone(&Local);
    let is_today = local_time.date_naive() == Local::now().date_naive();
    let time = paint(DIM, local_time.format(if is_today { "%T" } else { "%F %T" }));
    let agent = paint(BOLD, format!("{:8}", sanitize_line(&event.agent_id)));

    let mut line = format!("{time} {agent} {}", sanitize_line(sentence));
    if let Some(name) = &event.acted_by {
        line += &paint(DIM, format!(" (by {name})"));
    }
    wrap(&line, SENTENCE_COLUMN)
}
