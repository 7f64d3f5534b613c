//! Offers a stack's checked work to the Chief: an escalation that asks to ship it, and the tasks that it consists of.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Branch, Code, Refusal, StackId, Target, TaskId,
    delegation::{Board, MakeOffer, StackSummary},
    escalation::{Action, Escalation, List},
    shorten,
};
use crewbus_repo::Project;
use serde::Serialize;
use tokio::time::sleep;

pub use super::offered_tasks::OfferedTask;
use super::{
    approved::{MergeResult, ship_approved},
    offered_tasks::describe_tasks,
    refresh::{read_converted_board, read_refreshed_stack},
    removal::DependentTask,
    selection::Selection,
};
use crate::stack::{ShipLock, Stack};

/// How long the `escalation` service may take to raise the question that `delegation` has sent it.
const RAISE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REASONS_CHARS: usize = 1_000;
const RAISE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What there is to ship to one branch.
#[derive(Serialize)]
pub struct Offer {
    #[serde(flatten)]
    pub target: Target,
    /// The open question that asks to ship. It is absent if there is nothing to ship.
    pub escalation: Option<Escalation>,
    pub tasks: Vec<OfferedTask>,
    /// The unshipped tasks that the offer does not have, each with the reason.
    pub left_out: Vec<DependentTask>,
    /// How many tasks the `ship` command has run on that the branch does not have yet.
    pub handed_over: usize,
    /// The repository's other branches that have unshipped work.
    pub other_branches: Vec<Branch>,
}

/// Asks the Chief to ship the selected work for a branch, unless that question is open already.
///
/// The branch is `chosen`, or else the one in hand, or else the only one that has such work. If the caller is the Chief,
/// this first ships an offer that has been approved and is still waiting. `on_note` is told about that.
pub async fn offer_unshipped_work(
    client: &Client,
    project: &Project,
    chosen: Option<Branch>,
    selection: &Selection,
    on_note: &dyn Fn(&str),
) -> Result<Offer> {
    let board = read_converted_board(client, project).await?;
    let id = StackId { repository: project.repository().await?, base: choose_base(project, &board, chosen).await? };
    let project = project.on_branch(&id.base);
    let other_branches = branches_with_work(&board).filter(|base| **base != id.base).cloned().collect();
    let mut offer = Offer {
        target: project.target().await?,
        escalation: None,
        tasks: Vec::new(),
        left_out: Vec::new(),
        handed_over: 0,
        other_branches,
    };

    let Some(summary) = board.stacks.iter().find(|stack| stack.id == id) else {
        project.base_commit().await?;
        return Ok(offer);
    };
    if summary.approved_offer().is_some() && client.me().is_chief() {
        match ship_approved(&ShipLock::wait_for(&project).await?, client, &project, &id, on_note).await? {
            MergeResult::Shipped(message) => on_note(&message),
            MergeResult::Failed(problem) => bail!("the approved work was not shipped: {problem}"),
            MergeResult::Waiting(reason) => bail!("the approved work waits, because {reason}"),
            MergeResult::LeftForRepository => {}
        }
    }

    let stack = read_refreshed_stack(client, &project, &id).await?;
    let summary = &stack.summary;
    offer.handed_over = summary.handed_over;
    offer.left_out = selection.left_out(client, &project, &stack).await?;
    if summary.unshipped == 0 {
        return Ok(offer);
    }
    if let Some(reason) = summary.hold_reason().filter(|_| summary.is_base_missing()) {
        return Err(Code::Forbidden
            .because(format!("{reason}; `crewbus escalations` asks what to do with its work"))
            .into());
    }
    if offer.left_out.len() == summary.unshipped {
        let reasons: Vec<String> = offer
            .left_out
            .iter()
            .filter(|task| selection.includes(&task.id))
            .map(|task| format!("; {} stays, because {}", task.id, task.reason))
            .collect();
        return Err(Code::TaskBlocked
            .because(format!("that leaves nothing to ship{}", shorten(&reasons.concat(), MAX_REASONS_CHARS)))
            .into());
    }
    project.require_clean_worktree().await?;

    loop {
        let Some(raised) = raise_offer(client, &id, selection, &offer.left_out).await? else { return Ok(offer) };
        let stack = Stack::read(client, &id).await?;
        // Otherwise the tasks that are shown would not be those that the question is about.
        if live_offer_number(&stack.summary) == Some(raised.number) {
            let offered: Vec<_> = stack.tasks.into_iter().filter(|task| task.is_offered).collect();
            offer.tasks = describe_tasks(client, &project, &offered).await?;
            offer.escalation = Some(raised.escalation);
            return Ok(offer);
        }
    }
}

fn branches_with_work(board: &Board) -> impl Iterator<Item = &Branch> {
    board.stacks.iter().filter(|stack| stack.unshipped > 0).map(|stack| &stack.id.base)
}

async fn choose_base(project: &Project, board: &Board, chosen: Option<Branch>) -> Result<Branch> {
    if let Some(base) = chosen {
        return Ok(base);
    }
    let in_hand = match project.base_branch().await {
        // A refusal means that HEAD is detached. Any other error must not lead to the offer of another branch.
        Err(error) if !error.is::<Refusal>() => return Err(error),
        in_hand => in_hand,
    };
    let has_work_in_hand =
        in_hand.as_ref().is_ok_and(|base| board.stacks.iter().any(|stack| stack.id.base == *base && stack.has_tasks()));
    match branches_with_work(board).collect::<Vec<_>>()[..] {
        [only] if !has_work_in_hand => Ok(only.clone()),
        _ => in_hand,
    }
}

fn live_offer_number(stack: &StackSummary) -> Option<u64> {
    stack.offer.as_ref().filter(|offer| !offer.has_lapsed).map(|offer| offer.number)
}

struct RaisedOffer {
    number: u64,
    escalation: Escalation,
}

/// Makes sure that the stack has an offer of the selected tasks, with an open question. Returns `None` if it has no such
/// tasks any more.
async fn raise_offer(
    client: &Client,
    id: &StackId,
    selection: &Selection,
    left_out: &[DependentTask],
) -> Result<Option<RaisedOffer>> {
    let began = Instant::now();
    let mut has_asked = false;
    loop {
        let stack = Stack::read(client, id).await?;
        let mut excluded: BTreeSet<&TaskId> = left_out.iter().map(|task| &task.id).collect();
        let mut wanted = Vec::new();
        // More tasks may be done by now.
        for entry in stack.tasks.iter().filter(|entry| entry.is_unshipped()) {
            let is_excluded = excluded.contains(&entry.id) || entry.needs.iter().any(|id| excluded.contains(id));
            if is_excluded || !selection.includes(&entry.id) {
                excluded.insert(&entry.id);
            } else {
                wanted.push(&entry.id);
            }
        }
        if wanted.is_empty() {
            return Ok(None);
        }

        let offered = stack.tasks.iter().filter(|entry| entry.is_offered).map(|entry| &entry.id);
        let number = live_offer_number(&stack.summary).filter(|_| offered.eq(wanted));
        let escalation = match number {
            Some(number) => find_open_question(client, number).await?,
            None => None,
        };

        // Even an offer that is open already is asked for, so that it stays open when more tasks are added.
        if !has_asked || number.is_none() {
            has_asked = true;
            let except = excluded.into_iter().cloned().collect();
            client.call(&MakeOffer { stack: id.clone(), except, again: escalation.is_none() }).await?;
        }
        if let Some((number, escalation)) = number.zip(escalation) {
            return Ok(Some(RaisedOffer { number, escalation }));
        }
        ensure!(began.elapsed() < RAISE_TIMEOUT, "the question was not raised; see `crewbus doctor`");
        sleep(RAISE_POLL_INTERVAL).await;
    }
}

async fn find_open_question(client: &Client, number: u64) -> Result<Option<Escalation>> {
    let approves_offer =
        |action: &Action| matches!(action, Action::Merge { offer: Some(offer), .. } if *offer == number);
    let open = client.list_all(|cursor| List { all: false, cursor }).await?;
    Ok(open.into_iter().find(|escalation| escalation.question.actions().any(approves_offer)))
}
