//! The service's timers, and the keys on which its requests wait.

use std::time::Duration;

use crewbus_protocol::{TaskId, task::TaskState};
use crewbus_replica::{Deadline, Effects};

use super::Tasks;

/// Requests that wait on this key are decided again when a task may have become claimable.
pub(crate) const WORK_AVAILABLE: &str = "work";
/// Requests that wait on this key are decided again after every change.
pub(crate) const BOARD_CHANGED: &str = "board";

/// How long a claim waits for an answer from the `lease` service.
pub(super) const RESERVATION_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a returned task is offered only to its author. After that, a busy author no longer holds it up.
pub(crate) const KEEP_FOR_AUTHOR_TIMEOUT: Duration = Duration::from_secs(600);

const MIN_SCAN_DELAY: Duration = Duration::from_millis(200);
const SCAN_DELAY_PER_TASK: Duration = Duration::from_micros(20);

/// What happens when each timer fires.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The `lease` service has not answered, so the reservation is given up.
    Reservation(TaskId),
    /// The claim has not been renewed, so the attempt is lost.
    Claim(TaskId),
    /// The attempt has lasted as long as its holder's role allows, so the claim is revoked.
    AttemptTimeout(TaskId),
    /// The task has no result by its deadline, so it is abandoned.
    Deadline(TaskId),
    /// A returned task is offered to everyone again.
    KeptForAuthor(TaskId),
    /// Something has changed, so the service scans for alarms.
    ScanAfterChange,
    /// The service scans for alarms, because the last scan saw that one would be due by now.
    ScheduledScan,
}

/// How long after a change the service scans for alarms. A scan may read the whole graph, so a larger graph is scanned
/// less often.
fn scan_delay(task_count: usize) -> Deadline {
    Deadline::After(MIN_SCAN_DELAY + SCAN_DELAY_PER_TASK * task_count as u32)
}

impl Tasks {
    /// The timers that the state calls for, which a new leader must start.
    pub(crate) fn running_timers(&self) -> Vec<(Timer, Deadline)> {
        let mut timers = Vec::new();
        for (id, entry) in &self.live {
            if entry.reservation.is_some() {
                timers.push((Timer::Reservation(id.clone()), Deadline::After(RESERVATION_TIMEOUT)));
            }
            if entry.task.state == TaskState::Claimed
                && let Some(ttl_ms) = entry.task.ttl_ms
            {
                timers.push((Timer::Claim(id.clone()), Deadline::after_ms(ttl_ms)));
            }
            if let Some(timeout) = entry.attempt_timeout() {
                timers.push((Timer::AttemptTimeout(id.clone()), Deadline::After(timeout)));
            }
            if entry.kept_for.is_some() {
                timers.push((Timer::KeptForAuthor(id.clone()), Deadline::After(KEEP_FOR_AUTHOR_TIMEOUT)));
            }
            if let Some(deadline) = entry.active_deadline() {
                timers.push((Timer::Deadline(id.clone()), Deadline::At(deadline)));
            }
        }

        if self.version > 0 {
            timers.push((Timer::ScanAfterChange, scan_delay(0)));
        }
        timers
    }

    pub(super) fn schedule_alarm_scan(&self, effects: &mut Effects<Timer>) {
        effects.start_timer_unless_running(Timer::ScanAfterChange, scan_delay(self.live.len()));
    }

    /// Has waiting requests and alarms looked at again, although no task has changed. An agent's waiting claims may now
    /// have to be refused or, if it has been resumed, granted.
    pub(crate) fn reconsider_after_agent_update(&self, effects: &mut Effects<Timer>) {
        effects.wake_waiters(WORK_AVAILABLE);
        effects.wake_waiters(BOARD_CHANGED);
        if !self.live.is_empty() {
            self.schedule_alarm_scan(effects);
        }
    }
}
