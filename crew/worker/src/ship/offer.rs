//! Offers the crew's checked work to the Chief: an escalation that asks to ship it, and the tasks that it consists of.

use anyhow::{Result, bail};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Repository, TaskId,
    delegation::Show,
    escalation::{Action, EscalationReply, EscalationToChiefAgentic, List},
    pluralize,
    task::Commit,
};
use crewbus_repo::{Project, ship::IncludedTask};
use serde::Serialize;
use uuid::Uuid;

use super::{ShipOutcome, open_lock_file, read_board, ship_if_approved};

const MAX_DIFF_LINES: usize = 200;

/// Whether there is anything to ship.
pub enum OfferOutcome {
    Offered(Box<Offer>),
    /// The owner's branch contains all of the crew's work.
    AlreadyMerged,
    /// The project's own ship command has run on all of the crew's work, but the owner's branch does not contain it
    /// yet. The command may have opened a pull request, for example.
    ShipCommandHasRun,
}

/// The open escalation that asks to ship, and what it would ship.
#[derive(Serialize)]
pub struct Offer {
    #[serde(flatten)]
    pub reply: EscalationReply,
    pub tasks: Vec<OfferedTask>,
}

#[derive(Serialize)]
pub struct OfferedTask {
    pub id: TaskId,
    pub title: String,
    /// The commit that merged it into the integration branch.
    pub commit: Commit,
    /// Absent if the task is in another bus's ledger.
    pub verdict: Option<Verdict>,
    /// The start of its diff.
    pub diff: String,
    pub lines_left_out: usize,
}

/// Who did a task, who passed it, and on what evidence.
#[derive(Serialize)]
pub struct Verdict {
    pub agent: Name,
    pub verified_by: Option<Name>,
    pub evidence: String,
}

/// Asks the Chief to ship all the work that the owner's branch lacks, unless that question is open already.
///
/// If the caller is the Chief, it first ships a commit that has been approved and is still waiting.
pub async fn offer_unshipped_work(client: &Client, project: &Project) -> Result<OfferOutcome> {
    let repository = project.repository().await?;
    if let Some(head) = read_board(client, &repository).await?.head
        && !project.base_contains(&head).await?
    {
        project.require_clean_worktree().await?;
    }
    if client.me().is_chief() {
        let outcome = ship_if_approved(open_lock_file(project)?, client, project).await?;
        if let Some(ShipOutcome::Failed(problem)) = outcome {
            bail!("the approved commit was not shipped: {problem}");
        }
    }

    // Shipping may have changed both of these.
    let base = project.base_commit().await?;
    let board = read_board(client, &repository).await?;
    let head = match board.head {
        Some(head) if !project.base_contains(&head).await? => head,
        _ => return Ok(OfferOutcome::AlreadyMerged),
    };
    if board.is_shipped && project.config_at(&base).await?.ship.is_some() {
        return Ok(OfferOutcome::ShipCommandHasRun);
    }

    let mut tasks = Vec::new();
    for task in project.included_tasks(&head).await? {
        tasks.push(offered_task(task, client, project).await?);
    }
    let reply = match find_open_offer(client, &repository, &head).await? {
        Some(reply) => reply,
        None => {
            let change_size = project.git.diff(&["--shortstat", &format!("{base}...{head}")]).await?;
            let impact = format!("It holds {}: {}.", pluralize(tasks.len(), "verified task"), change_size.trim());
            let asker = client.me().clone();
            let now = chrono::Utc::now();
            let question = EscalationToChiefAgentic::for_shipping(Uuid::new_v4(), now, asker, repository, head, impact);
            client.call(&question).await?
        }
    };
    Ok(OfferOutcome::Offered(Box::new(Offer { reply, tasks })))
}

/// The open escalation that asks to ship exactly this commit, if there is one.
async fn find_open_offer(client: &Client, repository: &Repository, commit: &Commit) -> Result<Option<EscalationReply>> {
    let merge = Action::Merge { repository: repository.clone(), commit: commit.clone() };
    for escalation in client.list_all(|cursor| List { all: false, cursor }).await? {
        if escalation.question.actions().any(|action| *action == merge) {
            return Ok(Some(EscalationReply { escalation, problems: Vec::new() }));
        }
    }
    Ok(None)
}

async fn offered_task(task: IncludedTask, client: &Client, project: &Project) -> Result<OfferedTask> {
    let IncludedTask { id, title, commit } = task;
    let verdict = find_verdict(&id, &commit, client).await?;

    let whole_diff = project.git.merge_diff(&commit, "--patch-with-stat").await?;
    let mut lines = whole_diff.split_inclusive('\n');
    let diff = lines.by_ref().take(MAX_DIFF_LINES).collect();
    let lines_left_out = lines.count();
    Ok(OfferedTask { id, title, commit, verdict, diff, lines_left_out })
}

async fn find_verdict(id: &TaskId, merge_commit: &Commit, client: &Client) -> Result<Option<Verdict>> {
    let mut task = match client.call(&Show { id: id.clone() }).await {
        Ok(reply) => reply.task,
        Err(refusal) if refusal.code == Code::NotFound => return Ok(None),
        Err(refusal) => return Err(refusal.into()),
    };
    // Another bus may have made the commit, and have used the same id for a different task.
    let is_same_task = task.merged.as_ref().is_some_and(|merge| merge.commit == *merge_commit);
    if !is_same_task {
        return Ok(None);
    }

    let Some(attempt) = task.history.pop() else { return Ok(None) };
    Ok(Some(Verdict { agent: attempt.agent, verified_by: attempt.verified_by, evidence: attempt.output }))
}
