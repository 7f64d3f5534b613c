//! `crewbus ship`: shows the crew's checked work, asks the Chief to ship it, and carries out an approval.

mod shipped_task;

use anyhow::{Result, bail};
use crewbus_protocol::{
    delegation::Board,
    escalation::{Action, EscalationReply, EscalationToChiefAgentic, List},
    pluralize,
};
use crewbus_repo::{INTEGRATION_BRANCH, Project};
use crewbus_worker::ship::{self, ShipOutcome, read_board};
use serde::Serialize;
use serde_json::json;

use self::shipped_task::{ShippedTask, shipped_tasks};
use crate::{
    commands::messages::{chief, escalation::describe},
    output::{block, print},
    session::{Intent, Session},
};

#[derive(Serialize)]
struct Offer {
    #[serde(flatten)]
    reply: EscalationReply,
    tasks: Vec<ShippedTask>,
}

pub async fn run(session: &Session) -> Result<()> {
    let project = Project::require_current().await?;
    let client = session.connect(Intent::Change).await?;
    let repository = project.repository().await?;
    if let Some(head) = read_board(&client, &repository).await?.head
        && !project.base_contains(&head).await?
    {
        project.require_clean_worktree().await?;
    }
    if client.me().is_chief()
        && let Some(ShipOutcome::Failed(problem)) =
            ship::ship_if_approved(ship::open_lock_file(&project)?, &client, &project).await?
    {
        bail!("the approved commit was not shipped: {problem}");
    }
    let nothing = |why: &str| session.show(&json!({ "escalation": null, "tasks": [] }), |_| block(why, 0));
    let base = project.base_commit().await?;
    let Board { head, is_shipped, .. } = read_board(&client, &repository).await?;
    let commit = match head {
        Some(head) if !project.base_contains(&head).await? => head,
        _ => return nothing(&format!("Your branch has all of {INTEGRATION_BRANCH}.")),
    };
    if is_shipped && project.config_at(&base).await?.ship.is_some() {
        return nothing(&format!(
            "Your ship command has had all of {INTEGRATION_BRANCH}; your branch does not have it yet."
        ));
    }
    let tasks = shipped_tasks(&project, &commit, &client).await?;
    let merge = Action::Merge { repository: repository.clone(), commit: commit.clone() };
    let open = client.list_all(|cursor| List { all: false, cursor }).await?;
    let reply = match open.into_iter().find(|open| open.question.actions().any(|action| *action == merge)) {
        Some(escalation) => EscalationReply { escalation, problems: Vec::new() },
        None => {
            let change = project.git.diff(&["--shortstat", &format!("{base}...{commit}")]).await?;
            let what = format!("It holds {}: {}.", pluralize(tasks.len(), "verified task"), change.trim());
            let (id, now, me) = (uuid::Uuid::new_v4(), chrono::Utc::now(), client.me().clone());
            client.call(&EscalationToChiefAgentic::for_shipping(id, now, me, repository, commit, what)).await?
        }
    };
    if client.me().is_chief() && chief::can_ask(session) {
        print(&tasks.iter().map(ShippedTask::describe).collect::<String>())?;
        if !matches!(
            chief::put(&crewbus_views::questions::OpenQuestion { blocks: 0, escalation: reply.escalation }, 1, &client)
                .await?,
            chief::Answer::Choose(_)
        ) {
            print("Nothing is merged yet.")?;
        }
        return Ok(());
    }
    session.show(&Offer { reply, tasks }, |Offer { reply, tasks }| {
        tasks.iter().map(ShippedTask::describe).collect::<String>()
            + &describe(&reply.escalation)
            + "\nNothing is merged yet."
    })
}
