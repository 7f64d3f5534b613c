//! `crewbus ship`: asks the Chief to merge the crew's checked work, and carries out an approval.

use anyhow::{Result, bail};
use crewbus_nats::Client;
use crewbus_protocol::{
    Repository, count,
    delegation::{Board, Shipped, Watch},
    escalation::{Action, EscalationReply, EscalationToChiefAgentic, List},
};
use serde_json::json;

use super::escalation::describe;
use crate::{
    home::lock_file,
    project::{INTEGRATION, Project},
    session::{Intent, Session},
};

async fn board(client: &Client, repository: &Repository) -> Result<Board> {
    Ok(client.call(&Watch { repository: Some(repository.clone()), ..Watch::default() }).await?)
}

/// Merges the commit that the Chief has approved, if there is one, and otherwise notices a merge made by hand.
pub async fn carry_out(client: &Client, project: &Project) -> Result<Option<Shipped>> {
    // A judge and the Chief's own command may both be here, and an approval is good for one try.
    let (turn, repository) = (lock_file(&project.common.join("crewbus/ship.lock"))?, project.repository()?);
    turn.lock()?;
    let Board { head: Some(head), to_ship, is_shipped, .. } = board(client, &repository).await? else {
        return Ok(None);
    };
    let shipped = match to_ship {
        Some(commit) => Shipped {
            problem: project
                .ship(&commit, &head)
                .err()
                .map(|why| crewbus_protocol::shorten(&format!("{why:#}"), 4_000)),
            repository,
            commit,
        },
        None if !is_shipped && project.git.is_ancestor(&head, &project.base()?)? => {
            Shipped { repository, commit: head, problem: None }
        }
        None => return Ok(None),
    };
    client.call(&shipped).await?;
    Ok(Some(shipped))
}

pub async fn run(session: &Session) -> Result<()> {
    let (project, client) = (Project::required()?, session.connect(Intent::Change).await?);
    let repository = project.repository()?;
    if client.me().is_chief()
        && let Some(Shipped { problem: Some(problem), .. }) = carry_out(&client, &project).await?
    {
        bail!("the approved commit was not merged: {problem}");
    }
    let (base, head) = (project.base()?, board(&client, &repository).await?.head);
    let Some(commit) = head.filter(|head| !project.git.is_ancestor(head, &base).unwrap_or(false)) else {
        return session.show(&json!({ "escalation": null }), |_| format!("Your branch has all of {INTEGRATION}."));
    };
    let merge = Action::Merge { repository: repository.clone(), commit: commit.clone() };
    let open = client.all(|cursor| List { all: false, cursor }).await?;
    let reply = match open.into_iter().find(|open| open.question.actions().any(|action| *action == merge)) {
        Some(escalation) => EscalationReply { escalation, problems: Vec::new() },
        None => {
            let merges = project.git.run(&["rev-list", "--count", "--first-parent", &format!("{base}..{commit}")])?;
            let change = project.git.run(&["diff", "--shortstat", &format!("{base}...{commit}")])?;
            let what = format!("It holds {}: {}.", count(merges.parse()?, "verified task"), change.trim());
            let (id, now, me) = (uuid::Uuid::new_v4(), chrono::Utc::now(), client.me().clone());
            client.call(&EscalationToChiefAgentic::about_shipping(id, now, me, repository, commit, what)).await?
        }
    };
    session.show(&reply, |reply| describe(&reply.escalation))
}
