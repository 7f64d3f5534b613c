//! `crewbus status`: shows what needs the Chief, and then what the crew is doing.

mod view;

use std::{
    io::{self, IsTerminal, Write, stdout},
    time::Duration,
};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::Refusal;
use crewbus_repo::config;
use crewbus_views::{
    status::{ChangeWatcher, Status},
    target::TargetFilter,
};
use terminal_size::{Height, terminal_size};

use crate::{
    output::{BAD, DIM, paint, print, sanitize_line},
    session::{Intent, Session},
    target::{self, TargetArgs},
};

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Moves the cursor to the top left corner, and erases everything after it.
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[J";
/// An empty line, the footer, and the line that the cursor rests on.
const FOOTER_ROWS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Keep running, and show the status again whenever it changes
    #[arg(long, short, alias = "follow")]
    watch: bool,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let filter = args.target.filter().await?;
    if args.watch {
        return watch(&client, &filter, session).await;
    }
    let status = gather_with_settings_warning(&client, &filter).await?;
    session.show(&status, view::describe)
}

async fn gather_with_settings_warning(client: &Client, filter: &TargetFilter) -> Result<Status, Refusal> {
    let (status, warning) = tokio::join!(Status::gather(client, filter), uncommitted_settings_warning());
    let mut status = status?;
    match warning {
        Ok(None) => {}
        Ok(Some(warning)) => status.warnings.push(warning),
        Err(error) => status.warnings.push(format!("{error:#}")),
    }
    Ok(status)
}

/// Warns if the settings file in this repository differs from the committed one, which is the one in force.
async fn uncommitted_settings_warning() -> Result<Option<String>> {
    let Some(project) = target::users_project().await? else { return Ok(None) };
    if project.is_slot() {
        return Ok(None);
    }

    let draft = project.draft_config()?;
    // A repository with no commit has no settings in force, and the workers report a mistake that is committed.
    let Ok(committed) = project.committed_config().await else { return Ok(None) };
    if committed == draft {
        return Ok(None);
    }
    Ok(Some(format!("{} has changed; checks, setup and the sandbox follow once you commit it", config::PATH)))
}

/// Shows the status after each change. It keeps going while the bus is unreachable.
async fn watch(client: &Client, filter: &TargetFilter, session: &Session) -> Result<()> {
    let mut watcher = ChangeWatcher::start(client).await?;
    loop {
        let Err(error) = show_and_wait_for_change(&mut watcher, client, filter, session).await else { continue };
        let Some(refusal) = error.downcast_ref::<Refusal>().filter(|refusal| refusal.code.is_transient()) else {
            return Err(error);
        };

        if session.json {
            print(&refusal.to_json())?;
        } else {
            redraw(&format!("{} {}", paint(BAD, "The bus is not answering:"), sanitize_line(refusal)))?;
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

async fn show_and_wait_for_change(
    watcher: &mut ChangeWatcher,
    client: &Client,
    filter: &TargetFilter,
    session: &Session,
) -> Result<()> {
    let status = watcher.throttled(gather_with_settings_warning(client, filter)).await?;
    if session.json {
        session.show(&status, view::describe)?;
    } else {
        redraw(&view::describe(&status))?;
    }
    watcher.next_change().await?;
    Ok(())
}

/// On a terminal, replaces the screen with as much of the text as fits. Elsewhere, prints all of it.
fn redraw(text: &str) -> io::Result<()> {
    if !stdout().is_terminal() {
        return print(&format!("{text}\n"));
    }

    let max_lines = match terminal_size() {
        Some((_, Height(rows))) => usize::from(rows).saturating_sub(FOOTER_ROWS),
        None => usize::MAX,
    };
    let visible_lines: Vec<_> = text.lines().take(max_lines).collect();
    let footer = paint(DIM, format!("As of {}. Press Ctrl-C to stop watching.", chrono::Local::now().format("%T")));

    stdout().write_all(CLEAR_SCREEN)?;
    print(&format!("{}\n\n{footer}", visible_lines.join("\n")))
}
