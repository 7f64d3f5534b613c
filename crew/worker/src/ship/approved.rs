//! Sees an approval through to its end, from a command of the Chief's.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::StackId;
use crewbus_repo::Project;

use crate::{
    judge::catch_up,
    stack::{ShipLock, ShipOutcome, Stack, ship_if_ready},
};

/// What came of an approval to ship.
pub enum MergeResult {
    /// It holds a message for a person.
    Shipped(String),
    /// Nothing was shipped, for this reason. The Chief is asked again.
    Failed(String),
    /// The approval stands, and cannot be carried out yet for this reason.
    Waiting(String),
    /// This process is not in the repository, so the approval waits for one that is.
    LeftForRepository,
}

/// Ships the stack's approved offer. If the branch has moved, the stack is first replayed and checked, and `on_wait` is
/// told so once.
pub async fn ship_approved(
    lock: &ShipLock,
    client: &Client,
    project: &Project,
    id: &StackId,
    on_wait: &dyn Fn(&str),
) -> Result<MergeResult> {
    let project = project.on_branch(&id.base);
    let mut has_waited = false;
    loop {
        let outcome = ship_if_ready(lock, client, &project, id).await?;
        let whole_stack = Stack::read(client, id).await?;
        let stack = &whole_stack.summary;
        match outcome {
            ShipOutcome::Shipped(message) => return Ok(MergeResult::Shipped(message)),
            ShipOutcome::Failed(problem) => return Ok(MergeResult::Failed(problem)),
            ShipOutcome::NotApproved => return Ok(result_without_approval(&whole_stack)),
            ShipOutcome::NotYet => {}
        }
        if let Some(reason) = stack.hold_reason().filter(|_| stack.is_in_doubt || stack.is_base_missing()) {
            return Ok(MergeResult::Waiting(reason));
        }

        if !has_waited {
            has_waited = true;
            on_wait(&format!(
                "Checking the work as it will ship, on the latest commit of {}. The approval stands if you stop waiting.",
                id.base
            ));
        }
        catch_up::take_step(client, &project, stack).await?;
    }
}

/// The approval has been used up by a replay, or by a judge that was shipping already.
fn result_without_approval(stack: &Stack) -> MergeResult {
    let summary = &stack.summary;
    if let Some(problem) = summary.offer.as_ref().and_then(|offer| offer.problem.clone()) {
        return MergeResult::Failed(problem);
    }
    match stack.describe_tasks_that_stayed().trim() {
        "" => MergeResult::Shipped(format!(
            "That offer no longer waits. `crewbus ship` shows what is left for {}.",
            summary.target()
        )),
        stayed => MergeResult::Failed(stayed.to_owned()),
    }
}
