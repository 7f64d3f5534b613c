//! How evidence, tasks and time change one assumption.

use chrono::TimeDelta;
use crewbus_protocol::{
    TaskId, Timestamp,
    memory::{Assumption, AssumptionState, Basis, Evidence},
};

/// An assumption keeps only its latest evidence and tasks. The ledger has the older ones.
const MAX_KEPT_EVIDENCE: usize = 10;
const MAX_KEPT_TASKS: usize = 1_000;

/// When the assumption goes stale, if it is verified.
pub(crate) fn stale_at(assumption: &Assumption) -> Option<Timestamp> {
    if assumption.state != AssumptionState::Verified {
        return None;
    }
    let fresh_for = TimeDelta::milliseconds(assumption.fresh_ms as i64);
    assumption.verified_at?.checked_add_signed(fresh_for)
}

/// Adds the evidence, and moves the assumption to the state that follows from it.
pub(crate) fn add_evidence(assumption: &mut Assumption, evidence: &Evidence) {
    if !evidence.holds {
        assumption.state = AssumptionState::Failed;
    } else if evidence.basis == Basis::Run {
        assumption.state = AssumptionState::Verified;
        assumption.verified_at = Some(evidence.at);
    } else if assumption.state == AssumptionState::Unverified {
        assumption.state = AssumptionState::Documented;
    }
    push_bounded(&mut assumption.evidence, evidence.clone(), MAX_KEPT_EVIDENCE);
}

pub(super) fn add_task(assumption: &mut Assumption, task_id: &TaskId) {
    push_bounded(&mut assumption.tasks, task_id.clone(), MAX_KEPT_TASKS);
}

/// Appends an item, and drops the oldest ones if there are then more than `max_len`.
fn push_bounded<T>(items: &mut Vec<T>, item: T, max_len: usize) {
    items.push(item);
    let excess = items.len().saturating_sub(max_len);
    items.drain(..excess);
}
