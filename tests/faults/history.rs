//! Checks what the clients saw against a single lock. A lease and a claim are both one.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

#[derive(Clone, Debug)]
pub enum Step {
    /// `fence` is unknown for a grant that had ended by the time its caller heard of it.
    Granted {
        grant: u64,
        fence: Option<u64>,
    },
    Refused,
    /// A renewal that succeeded.
    Confirmed(u64),
    /// A renewal or a release that found the grant gone.
    Stale(u64),
    /// A release. For a grant that was never released, its expiry, which begins only when its time has run out.
    Ended(u64),
}

#[derive(Clone)]
pub struct Lock;

impl Model for Lock {
    /// The grant that holds it, and the highest fence so far.
    type State = (Option<u64>, u64);
    type Op = Step;
    type Metadata = ();

    fn init() -> Self::State {
        (None, 0)
    }

    fn step(&(holder, highest): &Self::State, step: &Step) -> (bool, Self::State) {
        match *step {
            Step::Granted { grant, fence } => {
                (holder.is_none() && fence.is_none_or(|fence| fence > highest), (Some(grant), fence.unwrap_or(highest)))
            }
            Step::Refused => (holder.is_some(), (holder, highest)),
            Step::Confirmed(grant) => (holder == Some(grant), (holder, highest)),
            Step::Stale(grant) => (holder != Some(grant), (holder, highest)),
            Step::Ended(grant) => (holder == Some(grant), (None, highest)),
        }
    }
}

pub type History = Vec<Operation<Lock>>;

pub fn operation(step: Step, began: Duration, ended: Option<Duration>) -> Operation<Lock> {
    let nanos = |time: Duration| time.as_nanos() as i64;
    Operation {
        client_id: None,
        call_time: nanos(began),
        return_time: ended.map_or(i64::MAX, nanos),
        op: step,
        metadata: None,
    }
}

pub fn is_linearizable(history: &History) -> bool {
    check_operations_timeout(history, Duration::from_secs(300)) == CheckResult::Ok
}

/// The check is worth something only if it can fail.
pub fn check_the_checker() {
    let at = |step, second| operation(step, Duration::from_secs(second), Some(Duration::from_secs(second + 1)));
    let grant = |grant, second| at(Step::Granted { grant, fence: Some(grant) }, second);
    let expiry = |second| operation(Step::Ended(1), Duration::from_secs(second), None);
    assert!(is_linearizable(&vec![grant(1, 0), expiry(3), grant(2, 4)]));
    assert!(!is_linearizable(&vec![grant(1, 0), expiry(9), grant(2, 4)]), "an early expiry passes");
    assert!(
        !is_linearizable(&vec![grant(1, 0), expiry(3), grant(2, 4), at(Step::Confirmed(1), 6)]),
        "a stale renewal passes"
    );
}
