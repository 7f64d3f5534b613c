//! `crewbus status`: what needs the Chief, and then what the crew is doing.

mod view;

use std::{
    io::{IsTerminal, stdout},
    time::Duration,
};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::Refusal;
use crewbus_repo::{Project, config};
use crewbus_views::status::{Changes, Status, gather};

use crate::{
    output::{BAD, DIM, paint, print, sanitize_line},
    session::{Intent, Session},
};

const RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Stay open, and show it again whenever something changes
    #[arg(long, short, alias = "follow")]
    watch: bool,
}

/// Why the settings that the user sees in this repository are not those in force, if they are not.
async fn settings_warning() -> Result<Option<String>> {
    let Some(project) = Project::current().await?.filter(|project| !project.is_slot()) else { return Ok(None) };
    let draft = project.draft_config()?;
    // A repository with no commit has no settings in force, and workers report a mistake that is committed.
    let is_changed = project.committed_config().await.is_ok_and(|committed| committed != draft);
    Ok(is_changed
        .then(|| format!("{} has changed; checks, setup and the sandbox follow once you commit it", config::PATH)))
}

async fn gather_with_settings(client: &Client) -> Result<Status, Refusal> {
    let (status, warning) = tokio::join!(gather(client), settings_warning());
    let mut status = status?;
    status.warnings.extend(warning.unwrap_or_else(|mistake| Some(format!("{mistake:#}"))));
    Ok(status)
}

/// On a terminal it replaces the last one, and is cut to fit.
fn redraw(text: &str) -> std::io::Result<()> {
    if !stdout().is_terminal() {
        return print(&format!("{text}\n"));
    }
    let rows = terminal_size::terminal_size().map_or(usize::MAX, |(_, height)| usize::from(height.0).saturating_sub(3));
    let footer = paint(DIM, format!("As of {}. Ctrl-C ends this.", chrono::Local::now().format("%T")));
    std::io::Write::write_all(&mut stdout(), b"\x1b[H\x1b[J")?;
    print(&format!("{}\n\n{footer}", Vec::from_iter(text.lines().take(rows)).join("\n")))
}

async fn watch(client: &Client, session: &Session) -> Result<()> {
    let mut changes = Changes::follow(client, 0).await?;
    loop {
        let step = async {
            let status = changes.paced(gather_with_settings(client)).await?;
            if session.json {
                session.show(&status, view::describe)?
            } else {
                redraw(&view::describe(&status))?
            }
            anyhow::Ok(changes.next().await?)
        };
        match step.await.map_err(anyhow::Error::downcast::<Refusal>) {
            Ok(_) => {}
            Err(Ok(refusal)) if refusal.code.is_transient() => {
                let away = format!("{} {}", paint(BAD, "The bus is away:"), sanitize_line(&refusal));
                if session.json {
                    print(&refusal.to_json())?
                } else {
                    redraw(&away)?
                }
                tokio::time::sleep(RETRY).await;
            }
            Err(failure) => return Err(failure.map_or_else(|other| other, Into::into)),
        }
    }
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    if args.watch {
        watch(&client, session).await
    } else {
        session.show(&gather_with_settings(&client).await?, view::describe)
    }
}
