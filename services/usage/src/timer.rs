//! The service's timers.

use crewbus_protocol::Timestamp;
use crewbus_replica::Deadline;

/// A time in the past, so that the timer fires at once.
pub const AT_ONCE: Deadline = Deadline::At(Timestamp::UNIX_EPOCH);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Brings each budget's state, period and enforcement up to date.
    ReviewBudgets,
    /// Charges the time of the attempts that are running.
    ChargeRunningTime,
}
