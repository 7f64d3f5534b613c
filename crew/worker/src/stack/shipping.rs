//! Ships an offer that the Chief has approved, once its stack has been checked on the branch as that is now.

use std::fs::File;

use anyhow::{Result, ensure};
use crewbus_exec::Secrets;
use crewbus_local::files::{acquire_lock, try_lock};
use crewbus_nats::Client;
use crewbus_protocol::{Code, StackId, delegation::ReportShipped, pluralize, shorten};
use crewbus_repo::{
    Project,
    ship::{Shipment, Shipped},
};

use super::Stack;
use crate::session::call_with_retries;

const LOCK_FILE: &str = "crewbus/ship.lock";
const MAX_PROBLEM_CHARS: usize = 4_000;
/// An owner who commits more often than the check takes would never let a check be up to date. So once an approved
/// offer has been checked this many times, it goes on top of the owner's newest commits as long as its patches are
/// unchanged. That is as if the owner had made those commits just after shipping.
const MAX_CHECKS_AFTER_APPROVAL: u32 = 2;

/// How shipping went. The bus has been told of a success or a failure.
pub enum ShipOutcome {
    /// It holds a message for a person, which says what was shipped.
    Shipped(String),
    /// It holds the reason why nothing was shipped.
    Failed(String),
    /// The stack has to be replayed and checked first.
    NotYet,
    NotApproved,
}

/// The right to ship in this clone. A judge and the Chief's own command may both want to, but an approval allows only
/// one try.
pub struct ShipLock {
    _file: File,
}

impl ShipLock {
    pub fn try_take(project: &Project) -> Result<Option<Self>> {
        Ok(try_lock(&project.common_dir.join(LOCK_FILE))?.map(|file| Self { _file: file }))
    }

    pub async fn wait_for(project: &Project) -> Result<Self> {
        let path = project.common_dir.join(LOCK_FILE);
        Ok(Self { _file: tokio::task::spawn_blocking(move || acquire_lock(&path)).await?? })
    }
}

/// `project` has the stack's branch as its base.
pub async fn ship_if_ready(_lock: &ShipLock, client: &Client, project: &Project, id: &StackId) -> Result<ShipOutcome> {
    let stack = Stack::read(client, id).await?;
    let summary = &stack.summary;
    let tasks = stack.offered_part();
    let Some(offer) = summary.approved_offer().filter(|_| !tasks.is_empty()) else {
        return Ok(ShipOutcome::NotApproved);
    };
    let Some(base_commit) = summary.base_commit.as_ref().filter(|_| offer.is_checked && !summary.is_stale) else {
        return Ok(ShipOutcome::NotYet);
    };

    let may_skip_check = offer.replays >= MAX_CHECKS_AFTER_APPROVAL && summary.hold_reason().is_none();
    let shipping = async {
        let is_approved = tasks.iter().all(|task| task.is_offered || task.handed_over_at.is_some());
        ensure!(is_approved, "the offer lies on a task that it does not name");
        project.ship(&Shipment { offer, base_commit, tasks, may_skip_check }).await
    };

    let mut report = ReportShipped { stack: id.clone(), offer: offer.number, landed: Vec::new(), problem: None };
    let outcome = match shipping.await {
        Ok(Shipped::NotYet) => return Ok(ShipOutcome::NotYet),
        Ok(Shipped::HandedOver(message)) => ShipOutcome::Shipped(message + &stack.describe_tasks_that_stayed()),
        Ok(Shipped::Landed(landed)) => {
            let tip = landed.last().expect("an offer has tasks").commit.short();
            let message =
                format!("Shipped {} to {}, which is now at {tip}.", pluralize(landed.len(), "task"), summary.target());
            report.landed = landed;
            ShipOutcome::Shipped(message + &stack.describe_tasks_that_stayed())
        }
        Err(error) => {
            let problem = shorten(&Secrets::from_environment().redact(&format!("{error:#}")), MAX_PROBLEM_CHARS);
            report.problem = Some(problem.clone());
            ShipOutcome::Failed(problem)
        }
    };

    match call_with_retries(client, &report).await {
        // A judge has seen the tasks on the branch, and has ended the offer already.
        Err(refusal) if refusal.code != Code::StaleFence => return Err(refusal.into()),
        _ => project.clear_ship_record(offer)?,
    }
    Ok(outcome)
}
