//! `crewbus brief`: shows an agent what it holds and what waits for it, and shows the Chief a digest.

use std::{fs, path::Path};

use anyhow::Result;
use crewbus_local::{files::write_private, home::Home, time::parse_past_time};
use crewbus_nats::Client;
use crewbus_protocol::{Role, Timestamp, access::Whoami, pluralize};
use crewbus_views::{
    digest::{Bookmark, Digest, DigestStart, MAX_LISTED_ITEMS},
    status::NeedKind,
    text::{ago, joined},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    output::{BOLD, DIM, GOOD, WARN, paint, sanitize_line, wrap},
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// For the Chief: start from a time (2026-01-05), or from a while ago (12h) [default: the end of your last brief]
    #[arg(long, value_name = "WHEN", value_parser = parse_past_time)]
    since: Option<Timestamp>,
    /// For the Chief: do not mark these events as seen, so that the next brief includes them again
    #[arg(long)]
    peek: bool,
}

/// What `--json` prints for the Chief.
#[derive(Serialize)]
struct DigestJson<'a> {
    text: String,
    #[serde(flatten)]
    digest: &'a Digest,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let member = client.call(&Whoami {}).await?.member;
    if member.roles.contains(&Role::Chief) {
        return show_digest(args, &client, session).await;
    }

    let text = crewbus_views::agent_brief::agent_brief(&client).await?;
    session.show(&json!({ "text": text }), |_| text.clone())
}

async fn show_digest(Args { since, peek }: Args, client: &Client, session: &Session) -> Result<()> {
    // An agent's shell may read with the Chief's token, but the Chief has not then seen the digest.
    let moves_bookmark = !peek && since.is_none() && session.permit(Intent::Change).is_ok();
    let bookmark_path = Home::find()?.join(format!("looked/{}/{}", client.workspace(), client.me()));
    let start = match since {
        Some(time) => DigestStart::Time(time),
        None => read_bookmark(&bookmark_path).map_or(DigestStart::Beginning, DigestStart::Bookmark),
    };

    let digest = Digest::gather(client, start).await?;
    let styled_text = describe(&digest);
    let text = anstream::adapter::strip_str(&styled_text).to_string();
    session.show(&DigestJson { text, digest: &digest }, |_| styled_text)?;

    if moves_bookmark {
        write_private(&bookmark_path, &serde_json::to_string(&digest.end)?)?;
    }
    Ok(())
}

/// Returns `None` if the file is missing or damaged.
fn read_bookmark(path: &Path) -> Option<Bookmark> {
    let json = fs::read(path).ok()?;
    serde_json::from_slice(&json).ok()
}

fn describe(digest: &Digest) -> String {
    let period = match digest.since {
        Some(since) => format!("Since {}", ago(since)),
        None => "So far".to_owned(),
    };
    let done = pluralize(digest.done.len(), "task");
    let unsuccessful = pluralize(digest.unsuccessful_attempts, "attempt");
    let mut paragraphs = vec![format!("{period}: {done} done and verified; {unsuccessful} went wrong.")];

    if !digest.done.is_empty() {
        let list = short_list(&digest.done_titles, digest.done.len(), "crewbus task list --state done");
        paragraphs.push(format!("{}\n{list}", paint(BOLD, "Done")));
    }
    if !digest.notable_events.is_empty() {
        let newest_first = digest.notable_events.iter().rev();
        let list = short_list(newest_first, digest.notable_events.len(), "crewbus log");
        paragraphs.push(format!("{}\n{list}", paint(BOLD, "Also")));
    }
    if !digest.needs_you.is_empty() {
        let summaries = digest.needs_you.iter().map(|need| &need.summary);
        let list = short_list(summaries, digest.needs_you.len(), "crewbus status");
        paragraphs.push(format!("{}\n{list}", paint(WARN.bold(), "Needs you")));
    }

    paragraphs.push(closing_line(digest));
    paragraphs.join("\n\n")
}

/// The first few of `total` items, and the command that shows the rest if there are more.
fn short_list<'a>(items: impl IntoIterator<Item = &'a String>, total: usize, command_for_rest: &str) -> String {
    let mut lines = Vec::new();
    for item in items.into_iter().take(MAX_LISTED_ITEMS) {
        lines.push(wrap(&format!("  {}", sanitize_line(item)), 4));
    }
    if total > MAX_LISTED_ITEMS {
        lines.push(paint(DIM, format!("  …and {} more: {command_for_rest}", total - MAX_LISTED_ITEMS)));
    }
    lines.join("\n")
}

/// What is left to do, and the Chief's next step.
fn closing_line(digest: &Digest) -> String {
    let mut sentences = Vec::new();
    if !digest.unfinished_tasks.is_empty() {
        let counts = digest.unfinished_tasks.iter().map(|(state, count)| format!("{count} {state}"));
        sentences.push(format!("Unfinished: {}.", joined(counts)));
    }
    if let Some(count) = digest.unread_messages {
        sentences.push(format!("`crewbus inbox` has {}.", pluralize(count, "message")));
    }
    sentences.push(match digest.needs_you.first() {
        None => paint(GOOD, "Nothing needs you."),
        Some(need) if need.kind == NeedKind::Decision => "Answer with `crewbus chief`.".to_owned(),
        Some(_) => "`crewbus status` shows the command that deals with each.".to_owned(),
    });
    sentences.join(" ")
}
