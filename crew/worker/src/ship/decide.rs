//! Records the Chief's decision on an escalation, and ships the crew's work if that is what the Chief chose.
//!
//! The bus carries out every other kind of action itself. It runs no git, so shipping is left to a process that is in
//! the repository: this one if possible, and otherwise a judge.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Branch,
    escalation::{Action, Decide, Escalation, EscalationReply, Show},
};
use crewbus_repo::Project;

use super::{
    approved::{MergeResult, ship_approved},
    refresh::read_converted_board,
};
use crate::stack::ShipLock;

pub struct Decided {
    pub reply: EscalationReply,
    /// Absent if the chosen option does not ship anything, or if the bus has refused the approval.
    pub merge: Option<MergeResult>,
}

/// `on_wait` is told if shipping has to wait for a check. A failure to ship is added to the reply's `problems`.
pub async fn decide_and_ship(decision: &Decide, client: &Client, on_wait: &dyn Fn(&str)) -> Result<Decided> {
    // Taking the lock before deciding keeps a judge from shipping, so that the Chief sees the outcome here.
    let clone = clone_that_can_ship(decision, client).await;
    let lock = match &clone {
        Some(project) => Some(ShipLock::wait_for(project).await?),
        None => None,
    };

    let mut reply = client.call(decision).await.map_err(|mut refusal| {
        if clone.is_some() && refusal.details.get("state").is_some_and(|state| state == "withdrawn") {
            refusal.message = "nothing was shipped, since the work has changed after that offer; `crewbus ship` shows it as it is now".to_owned();
        }
        refusal
    })?;
    let Some(Action::Merge { base, .. }) = chosen_actions(&reply.escalation).iter().find(|action| is_merge(action))
    else {
        return Ok(Decided { reply, merge: None });
    };
    if !reply.problems.is_empty() {
        return Ok(Decided { reply, merge: None });
    }

    let merge = match clone.zip(lock) {
        Some((project, lock)) => ship_here(&lock, client, &project, base.as_ref(), on_wait).await?,
        None => MergeResult::LeftForRepository,
    };
    if let MergeResult::Failed(problem) = &merge {
        reply.problems.push(problem.clone());
    }
    Ok(Decided { reply, merge: Some(merge) })
}

/// The clone that this command runs in, if the decision approves shipping in its repository.
///
/// A decision can be made anywhere. So if anything here fails, shipping is only left to a judge.
async fn clone_that_can_ship(decision: &Decide, client: &Client) -> Option<Project> {
    let question = client.call(&Show { id: decision.id.clone() }).await.ok()?.escalation.question;
    let option =
        question.options.iter().find(|option| option.label.trim().eq_ignore_ascii_case(decision.label.trim()))?;
    let Action::Merge { repository, commit, .. } = option.carries_out.iter().find(|action| is_merge(action))? else {
        return None;
    };

    let project = Project::current().await.ok()??.as_users_worktree();
    let is_same_repository = project.repository().await.is_ok_and(|current| current == *repository);
    let has_the_work = project.git.resolve_commit(commit.as_str()).await.ok()?.is_some();
    (is_same_repository && has_the_work && !project.is_slot()).then_some(project)
}

/// An offer of a release without stacks names no branch, and is for the one that the crew was started on.
async fn ship_here(
    lock: &ShipLock,
    client: &Client,
    project: &Project,
    base: Option<&Branch>,
    on_wait: &dyn Fn(&str),
) -> Result<MergeResult> {
    let board = read_converted_board(client, project).await?;
    match board.stacks.iter().find(|stack| base.map_or(stack.is_primary, |base| *base == stack.id.base)) {
        Some(stack) => ship_approved(lock, client, project, &stack.id, on_wait).await,
        None => Ok(MergeResult::LeftForRepository),
    }
}

fn is_merge(action: &Action) -> bool {
    matches!(action, Action::Merge { .. })
}

/// The actions of the option that the Chief chose. There are none if the escalation is undecided.
pub fn chosen_actions(escalation: &Escalation) -> &[Action] {
    let Some(decision) = &escalation.decision else { return &[] };
    let chosen = escalation.question.options.iter().find(|option| option.label == decision.label);
    chosen.map_or(&[], |option| &option.carries_out)
}
