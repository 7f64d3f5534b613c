//! One attempt at a task: run the agent, and tell the bus how it went.
//!
//! An error of ours is not the task's fault, so it uses none of the task's attempts. Nor does it end the worker, though
//! the bus pauses a worker that has three in a row.

mod begin;
mod in_slot;
mod messages;
mod without_slot;

use std::ops::ControlFlow;

use crewbus_protocol::{
    Fence, Timestamp,
    delegation::{Claimed, Predecessor, Renew},
    task::Task,
};
use crewbus_repo::slot::Slot;
use tracing::Instrument;

use crate::{
    context::WorkerContext,
    profile::Profile,
    renewer::LeaseRenewer,
    session::{AgentSession, Stop},
    settings::WorkerSettings,
};

/// How an attempt ended, as far as it matters to the worker. The bus has been told already.
pub enum AttemptResult {
    Submitted,
    Failed,
    /// `setup` failed, or we did. No attempt is used.
    NotStarted,
    /// The worker must wait. The time is when the limit ends, if the vendor gave one.
    RateLimited(Option<Timestamp>),
    /// The vendor of the worker's model is down, or cannot be reached.
    Outage,
    /// The task was blocked, canceled or taken away.
    Interrupted,
    Stopped(Stop),
}

/// A task that this worker has claimed. The claim is renewed for as long as `renewer` lives.
struct ClaimedTask {
    task: Task,
    fence: Fence,
    predecessors: Vec<Predecessor>,
    profile: Profile,
    renewer: LeaseRenewer,
}

/// Makes one attempt. `slot` is the worker's slot, which is claimed here if it is needed and the worker has none.
pub async fn run(
    claimed: Claimed,
    context: &WorkerContext,
    settings: &WorkerSettings,
    slot: &mut Option<Slot>,
    session: &mut AgentSession,
) -> AttemptResult {
    let project = context.project_for(&claimed);
    let Claimed { mut task, heads, predecessors, .. } = claimed;
    let fence = task.fence.expect("a claimed task has a fence");
    let span = tracing::debug_span!("attempt", task = %task.id, %fence);
    session.log(format!("{}: {} (attempt {})", task.id, task.title, task.attempts));

    let renewer = LeaseRenewer::start(&session.client, Renew { id: task.id.clone(), fence }, session.heartbeat);
    let profile = match begin::with_profile(&task, fence, settings, session).await {
        ControlFlow::Continue(profile) => profile,
        ControlFlow::Break(result) => return result,
    };
    task.read_only |= !profile.may_commit();

    let claimed = ClaimedTask { task, fence, predecessors, profile, renewer };
    if settings.program.needs_slot() {
        let origin = in_slot::Origin { project, head: heads.get(&context.repository) };
        in_slot::run(claimed, origin, context, settings, slot, session).instrument(span).await
    } else {
        without_slot::run(claimed, context, settings, session).instrument(span).await
    }
}
