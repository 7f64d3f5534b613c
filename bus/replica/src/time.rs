//! Time as a replica sees it. A replica reads no clock: its driver passes the time in.

use std::time::Duration;

use crewbus_protocol::Timestamp;

/// How often beacons, probes and resends go out. The driver calls [`crate::Replica::advance`] at least this often.
pub(crate) const TICK_INTERVAL: Duration = Duration::from_millis(500);
/// A log line about a lasting problem is repeated at most this often.
const LOG_REPEAT_INTERVAL: Duration = Duration::from_secs(30);

/// The current time on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The monotonic clock. It never goes back, but it may stand still while the machine sleeps.
    pub monotonic: Duration,
    /// The wall clock, which may jump in either direction.
    pub wall: Timestamp,
}

/// Keeps a problem that affects every request from being logged for each one.
#[derive(Default)]
pub(crate) struct LogThrottle {
    quiet_until: Duration,
}

impl LogThrottle {
    /// Whether to log now. After it returns true, it returns false for [`LOG_REPEAT_INTERVAL`].
    pub fn should_log(&mut self, now: Now) -> bool {
        if now.monotonic < self.quiet_until {
            return false;
        }
        self.quiet_until = now.monotonic + LOG_REPEAT_INTERVAL;
        true
    }
}
