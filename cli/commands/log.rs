//! `crewbus log`.

use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Local, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use crewbus_protocol::{
    Timestamp,
    ledger::{LoggedEvent, Read},
};

use super::narrate::narrate;
use crate::{
    output::{BOLD, DIM, line, note, paint, print, wrap},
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

/// A time with no zone is local, as the times that `log` prints are.
fn since(text: &str) -> Result<Since, String> {
    if text.split_once('.').is_some_and(|(seq, place)| seq.parse::<u64>().is_ok() && place.parse::<u64>().is_ok()) {
        return Ok(Since::Cursor(text.to_owned()));
    }
    let ago = || Utc::now().checked_sub_signed(TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?);
    let local = || {
        let timed = ["%F %T", "%FT%T", "%F %R", "%FT%R"]
            .iter()
            .find_map(|format| NaiveDateTime::parse_from_str(text, format).ok());
        Some(
            timed
                .or(text.parse::<NaiveDate>().ok().map(NaiveDateTime::from))?
                .and_local_timezone(Local)
                .earliest()?
                .to_utc(),
        )
    };
    let time = text.parse::<DateTime<Utc>>().ok().or_else(ago).or_else(local);
    time.map(|time| Since::Time(time.max(DateTime::UNIX_EPOCH)))
        .ok_or_else(|| "write 2h, 2026-01-05, \"2026-01-05 09:00\" or 2026-01-05T09:00:00Z".to_owned())
}

/// Time, agent, and what happened.
pub fn describe(event: &LoggedEvent, story: &str) -> String {
    let time = event.ts.with_timezone(&Local);
    let time = time.format(if time.date_naive() == Local::now().date_naive() { "%T" } else { "%F %T" });
    let by = event.acted_by.as_ref().map(|name| paint(DIM, format!(" (by {name})"))).unwrap_or_default();
    wrap(
        &format!("{} {} {}{by}", paint(DIM, time), paint(BOLD, format!("{:8}", line(&event.agent_id))), line(story)),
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
            Err(refusal) if args.follow && refusal.code.is_passing() => continue,
            page => page?,
        };
        for event in &page.events {
            match (session.json, narrate(event)) {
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
                note("No event matches. Kinds begin task, lease, message, escalation, status, agent or token.");
            }
            return Ok(());
        }
        request.cursor = Some(page.cursor);
    }
}
