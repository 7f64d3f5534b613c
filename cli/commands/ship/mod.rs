//! `crewbus ship`: shows the crew's checked work, asks the Chief to ship it, and carries out an approval.

mod cargo;
mod command;

use std::fs::File;

use anyhow::{Result, bail};
use crewbus_nats::Client;
use crewbus_protocol::{
    Repository, count,
    delegation::{Board, Shipped, Watch},
    escalation::{Action, EscalationReply, EscalationToChiefAgentic, List},
    shorten,
    task::Commit,
};
use serde::Serialize;
use serde_json::json;

use self::cargo::Parcel;
use super::{chief, escalation::describe};
use crate::{
    home::lock_file,
    output::{block, print},
    project::{INTEGRATION, Project},
    session::{Intent, Session},
};

#[derive(Serialize)]
struct Offer {
    #[serde(flatten)]
    reply: EscalationReply,
    tasks: Vec<Parcel>,
}

async fn board(client: &Client, repository: &Repository) -> Result<Board> {
    Ok(client.call(&Watch { repository: Some(repository.clone()), ..Watch::default() }).await?)
}

fn arrived(commit: &Commit) -> String {
    format!("Your branch now has {}.", commit.short())
}

async fn deliver(project: &Project, commit: &Commit, head: &Commit) -> Result<String> {
    project.require_checked(commit, head)?;
    let config = project.config_at(&project.base()?)?;
    match &config.ship {
        Some(script) if !project.has(commit)? => {
            command::run_once(project, &script.0, commit, config.check_timeout()).await
        }
        _ => project.ship(commit).map(|()| arrived(commit)),
    }
}

/// A judge and the Chief's own command may both come to ship, and an approval is good for one try.
pub fn turn(project: &Project) -> Result<File> {
    lock_file(&project.common.join("crewbus/ship.lock"))
}

pub async fn carry_out(client: &Client, project: &Project) -> Result<Option<(Shipped, String)>> {
    carry_out_in(turn(project)?, client, project).await
}

/// Ships the commit that the Chief has approved, if there is one, and otherwise notices a merge made by hand. It gives
/// what it told the bus, and what to tell a person.
pub async fn carry_out_in(turn: File, client: &Client, project: &Project) -> Result<Option<(Shipped, String)>> {
    let repository = project.repository()?;
    turn.lock()?;
    let Board { head: Some(head), to_ship, is_shipped, .. } = board(client, &repository).await? else {
        return Ok(None);
    };
    let (outcome, commit) = match to_ship {
        Some(commit) => (deliver(project, &commit, &head).await, commit),
        None if !is_shipped && project.has(&head)? => (Ok(arrived(&head)), head),
        None => return Ok(None),
    };
    let problem = outcome.as_ref().err().map(|why| shorten(&format!("{why:#}"), 4_000));
    let shipped = Shipped { repository, commit, problem };
    client.call(&shipped).await?;
    command::forget(project);
    Ok(Some((shipped, outcome.unwrap_or_default())))
}

pub async fn run(session: &Session) -> Result<()> {
    let (project, client) = (Project::required()?, session.connect(Intent::Change).await?);
    let repository = project.repository()?;
    let is_new = |head: &Commit| !project.has(head).unwrap_or(false);
    if board(&client, &repository).await?.head.is_some_and(|head| is_new(&head)) {
        project.require_clean()?;
    }
    if client.me().is_chief()
        && let Some((Shipped { problem: Some(problem), .. }, _)) = carry_out(&client, &project).await?
    {
        bail!("the approved commit was not shipped: {problem}");
    }
    let nothing = |why: &str| session.show(&json!({ "escalation": null, "tasks": [] }), |_| block(why, 0));
    let (base, Board { head, is_shipped, .. }) = (project.base()?, board(&client, &repository).await?);
    let Some(commit) = head.filter(is_new) else { return nothing(&format!("Your branch has all of {INTEGRATION}.")) };
    if is_shipped && project.config_at(&base)?.ship.is_some() {
        return nothing(&format!("Your ship command has had all of {INTEGRATION}; your branch does not have it yet."));
    }
    let tasks = cargo::parcels(&project, &commit, &client).await?;
    let merge = Action::Merge { repository: repository.clone(), commit: commit.clone() };
    let open = client.all(|cursor| List { all: false, cursor }).await?;
    let reply = match open.into_iter().find(|open| open.question.actions().any(|action| *action == merge)) {
        Some(escalation) => EscalationReply { escalation, problems: Vec::new() },
        None => {
            let change = project.git.diff(&["--shortstat", &format!("{base}...{commit}")])?;
            let what = format!("It holds {}: {}.", count(tasks.len(), "verified task"), change.trim());
            let (id, now, me) = (uuid::Uuid::new_v4(), chrono::Utc::now(), client.me().clone());
            client.call(&EscalationToChiefAgentic::about_shipping(id, now, me, repository, commit, what)).await?
        }
    };
    if client.me().is_chief() && chief::can_ask(session) {
        print(&tasks.iter().map(Parcel::describe).collect::<String>())?;
        if !matches!(
            chief::put(&chief::Item { blocks: 0, escalation: reply.escalation }, 1, &client).await?,
            chief::Answer::Choose(_)
        ) {
            print("Nothing is merged yet.")?;
        }
        return Ok(());
    }
    session.show(&Offer { reply, tasks }, |Offer { reply, tasks }| {
        tasks.iter().map(Parcel::describe).collect::<String>()
            + &describe(&reply.escalation)
            + "\nNothing is merged yet."
    })
}
