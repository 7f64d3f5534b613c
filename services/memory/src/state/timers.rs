//! The service's timers.

use std::time::Duration;

use crewbus_protocol::AssumptionId;
use crewbus_replica::Deadline;

use super::{Memory, assumptions::stale_at};

/// How long new decisions and marks are collected, so that those of a busy crew reach `registry` together.
pub(super) const REPORT_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// This assumption's verification goes stale.
    Stale(AssumptionId),
    /// The counts of new decisions and marks are due to be sent to `registry`.
    ReportCalibration,
}

impl Memory {
    /// The timers that should be running in this state.
    pub(crate) fn running_timers(&self) -> Vec<(Timer, Deadline)> {
        let mut timers = Vec::new();
        for assumption in self.assumptions.values() {
            if let Some(at) = stale_at(assumption) {
                timers.push((Timer::Stale(assumption.id.clone()), Deadline::At(at)));
            }
        }
        if !self.decisions.unreported.is_empty() {
            timers.push((Timer::ReportCalibration, Deadline::After(REPORT_DELAY)));
        }
        timers
    }
}
