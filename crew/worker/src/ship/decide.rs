//! Records the Chief's decision on an escalation, and ships the crew's work if that is what the Chief chose.
//!
//! The bus carries out every other kind of action itself. It runs no git, so a merge is left to a process that is in
//! the repository: this one if possible, and otherwise a judge.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    escalation::{Action, Decide, Escalation, EscalationReply},
    task::Commit,
};
use crewbus_repo::Project;

use super::{ShipOutcome, open_lock_file, ship_if_approved};

pub struct Decided {
    pub reply: EscalationReply,
    /// Absent if the chosen option does not ship anything.
    pub merge: Option<MergeResult>,
}

/// What came of an approval to ship.
pub enum MergeResult {
    /// This process shipped the work. It holds a message for a person.
    Shipped(String),
    /// This process tried and failed. The reason is among the reply's `problems`.
    Failed,
    /// The owner's branch already contains this commit.
    AlreadyMerged(Commit),
    /// A judge used the approval first, and the owner's branch does not contain the commit.
    HandledByJudge,
    /// This process is not in the repository, so the approval waits for one that is.
    LeftForRepository,
}

pub async fn decide_and_ship(decision: &Decide, client: &Client) -> Result<Decided> {
    // A decision can be made anywhere. Without a repository or its lock file, shipping is left to a judge.
    let project = Project::current().await.unwrap_or(None);
    let ship_lock = project.as_ref().and_then(|project| open_lock_file(project).ok());
    if let Some(ship_lock) = &ship_lock {
        // Taking the lock before deciding keeps a judge from making the merge, so that the Chief sees a failure here.
        // If a judge has the lock already, `ship_if_approved` waits for it.
        _ = ship_lock.try_lock();
    }

    let mut reply = client.call(decision).await?;
    let merge_action = chosen_actions(&reply.escalation).iter().find(|action| matches!(action, Action::Merge { .. }));
    let Some(Action::Merge { repository, commit }) = merge_action else {
        return Ok(Decided { reply, merge: None });
    };

    let merge = if let Some(project) = &project
        && let Some(ship_lock) = ship_lock
        && project.repository().await.is_ok_and(|current| current == *repository)
    {
        match ship_if_approved(ship_lock, client, project).await? {
            Some(ShipOutcome::Shipped(message)) => MergeResult::Shipped(message),
            Some(ShipOutcome::Failed(problem)) => {
                reply.problems.push(problem);
                MergeResult::Failed
            }
            None if project.base_contains(commit).await? => MergeResult::AlreadyMerged(commit.clone()),
            None => MergeResult::HandledByJudge,
        }
    } else {
        MergeResult::LeftForRepository
    };
    Ok(Decided { reply, merge: Some(merge) })
}

/// The actions of the option that the Chief chose. There are none if the escalation is undecided.
pub fn chosen_actions(escalation: &Escalation) -> &[Action] {
    let Some(decision) = &escalation.decision else { return &[] };
    let chosen = escalation.question.options.iter().find(|option| option.label == decision.label);
    chosen.map_or(&[], |option| &option.carries_out)
}
