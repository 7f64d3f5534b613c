//! What the clients saw of one lock, and the check that it is linearizable.
//!
//! A history is linearizable if its operations could have happened one at a time, each at some moment between its
//! request and its reply.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

/// A check that takes longer than this counts as failed.
const CHECK_TIMEOUT: Duration = Duration::from_secs(300);

/// The suite's own number for one try to acquire a lock. It names the grant even when the fence is unknown.
pub type GrantId = u64;

/// What one operation on a lock did.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The lock was acquired. `fence` is unknown if the grant had ended by the time its caller heard of it.
    Granted { grant: GrantId, fence: Option<u64> },
    /// The lock was not acquired, because it was held.
    Refused,
    /// A renewal succeeded.
    Renewed(GrantId),
    /// A renewal or a release found that the grant had ended.
    Stale(GrantId),
    /// The grant was released, or it expired.
    Ended(GrantId),
}

/// The operations on one lock. All times are measured from the start of the clients.
#[derive(Default)]
pub struct History {
    operations: Vec<Operation<LockModel>>,
}

impl History {
    /// Records a request and its reply.
    pub fn record(&mut self, outcome: Outcome, sent_at: Duration, answered_at: Duration) {
        self.push(outcome, sent_at, answered_at.as_nanos() as i64);
    }

    /// Records that a grant was never released. Its expiry may happen at any time after `earliest`, but not before.
    pub fn record_expiry(&mut self, grant: GrantId, earliest: Duration) {
        self.push(Outcome::Ended(grant), earliest, i64::MAX);
    }

    fn push(&mut self, outcome: Outcome, start: Duration, end_nanos: i64) {
        self.operations.push(Operation {
            client_id: None,
            call_time: start.as_nanos() as i64,
            return_time: end_nanos,
            op: outcome,
            metadata: None,
        });
    }

    pub fn operation_count(&self) -> usize {
        self.operations.len()
    }

    pub fn is_linearizable(&self) -> bool {
        check_operations_timeout(&self.operations, CHECK_TIMEOUT) == CheckResult::Ok
    }
}

/// How a correct lock behaves, one operation at a time.
#[derive(Clone)]
struct LockModel;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct LockState {
    holder: Option<GrantId>,
    highest_fence: u64,
}

impl Model for LockModel {
    type State = LockState;
    type Op = Outcome;
    type Metadata = ();

    fn init() -> LockState {
        LockState::default()
    }

    /// Returns whether `outcome` is possible in `state`, and the state after it.
    fn step(&state: &LockState, outcome: &Outcome) -> (bool, LockState) {
        match *outcome {
            Outcome::Granted { grant, fence } => {
                let fence_rises = fence.is_none_or(|fence| fence > state.highest_fence);
                let next = LockState { holder: Some(grant), highest_fence: fence.unwrap_or(state.highest_fence) };
                (state.holder.is_none() && fence_rises, next)
            }
            Outcome::Refused => (state.holder.is_some(), state),
            Outcome::Renewed(grant) => (state.holder == Some(grant), state),
            Outcome::Stale(grant) => (state.holder != Some(grant), state),
            Outcome::Ended(grant) => (state.holder == Some(grant), LockState { holder: None, ..state }),
        }
    }
}

/// The check is worth something only if it can fail.
#[cfg(test)]
mod tests {
    use super::*;

    fn record_at(history: &mut History, second: u64, outcome: Outcome) {
        history.record(outcome, Duration::from_secs(second), Duration::from_secs(second + 1));
    }

    /// Grant 1 is made at second 0 and never released. Grant 2 is made at second 4.
    fn two_grants(first_may_expire_at_second: u64) -> History {
        let mut history = History::default();
        record_at(&mut history, 0, Outcome::Granted { grant: 1, fence: Some(1) });
        history.record_expiry(1, Duration::from_secs(first_may_expire_at_second));
        record_at(&mut history, 4, Outcome::Granted { grant: 2, fence: Some(2) });
        history
    }

    #[test]
    fn a_grant_after_the_last_one_has_expired_is_linearizable() {
        assert!(two_grants(3).is_linearizable());
    }

    #[test]
    fn an_early_expiry_is_not_linearizable() {
        assert!(!two_grants(9).is_linearizable());
    }

    #[test]
    fn a_renewal_of_a_replaced_grant_is_not_linearizable() {
        let mut history = two_grants(3);
        record_at(&mut history, 6, Outcome::Renewed(1));
        assert!(!history.is_linearizable());
    }
}
