//! Lets a command of the Chief's bring a stack up to date. It waits for the judge if one is running, and otherwise
//! replays and checks the stack itself.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use anyhow::Result;
use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{
    delegation::{ReportStackProblem, Show, StackProblem, StackSummary},
    shorten,
};
use crewbus_queue::{CandidateId, ReportOutcome};
use crewbus_repo::Project;
use tokio::{sync::mpsc, time::sleep};

use super::{
    candidate::{CandidateSource, MAX_ERROR_CHARS, MergeCandidate},
    context::{JudgeContext, OwnersBranch},
    queue_lock::QueueLock,
    queue_position::QueuePosition,
};
use crate::{
    context::{CommandOutput, WorkerContext},
    stack::{Stack, mirror_head},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Takes one step towards a stack that is checked on its branch as that is now. The caller then reads the stack again.
///
/// `project` has the stack's branch as its base. An error in the replay is recorded as the stack's problem.
pub async fn take_step(client: &Client, project: &Project, stack: &StackSummary) -> Result<()> {
    let lock = QueueLock::new(project, &stack.id.base, None);
    if !lock.try_lead(client).await? {
        sleep(POLL_INTERVAL).await;
        return Ok(());
    }

    let secrets = Secrets::from_environment();
    if let Err(error) = replay(client, project, stack, secrets.clone()).await {
        let cause = shorten(&secrets.redact(&format!("{error:#}")), MAX_ERROR_CHARS);
        client
            .call(&ReportStackProblem { stack: stack.id.clone(), problem: Some(StackProblem::Error { cause }) })
            .await?;
    }
    Ok(())
}

async fn replay(client: &Client, project: &Project, stack: &StackSummary, secrets: Secrets) -> Result<()> {
    let worker = WorkerContext::new(project.clone(), None, CommandOutput::LogOnly).await?;
    let context = JudgeContext::new(worker, None, client.clone(), secrets);
    let tip = project.base_commit().await?;
    let branch =
        OwnersBranch { stack: stack.id.clone(), config: Rc::new(project.config_at(&tip).await?), tip: tip.clone() };
    let triage = match &stack.triage {
        Some(id) => Some(Box::new(client.call(&Show { id: id.clone() }).await?.task)),
        None => None,
    };

    let (events, _) = mpsc::unbounded_channel();
    let position = QueuePosition::new(CandidateId(0), tip, BTreeSet::new(), events);
    let candidate = MergeCandidate::new(&context, CandidateSource::Replay { triage }, branch, position).await?;
    candidate.position().move_to_front();
    let outcome = async { candidate.report(candidate.check().await?, None).await }.await;
    drop(candidate);
    context.slots.settle().await;

    if let ReportOutcome::Merged(head) = outcome? {
        let summary = Stack::read(client, &stack.id).await?.summary;
        if let Err(error) = mirror_head(client, project, &summary, &head, None).await {
            tracing::warn!("the crew's branch will be moved when a judge can: {error:#}");
        }
    }
    Ok(())
}
