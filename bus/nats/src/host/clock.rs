//! The time, as a replica is given it.

use std::{sync::LazyLock, time::Duration};

use chrono::{SubsecRound, TimeDelta, Utc};
use crewbus_replica::Now;
use tokio::time::Instant;

/// Moves the wall clock forward, so that a test can live through weeks. What the services then do cannot be undone, so
/// release builds ignore the variable.
static TEST_OFFSET: LazyLock<TimeDelta> = LazyLock::new(|| {
    let days = match std::env::var("CREWBUS_TEST_DAYS_AHEAD") {
        Ok(days) if cfg!(debug_assertions) => days.parse().unwrap_or(0),
        _ => 0,
    };
    TimeDelta::days(days)
});

#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// The zero of the monotonic clock.
    origin: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Instant::now() }
    }

    pub fn now(self) -> Now {
        Now { monotonic: self.origin.elapsed(), wall: Utc::now().trunc_subsecs(3) + *TEST_OFFSET }
    }

    /// The instant at which the monotonic clock shows `elapsed`.
    pub fn instant_at(self, elapsed: Duration) -> Instant {
        self.origin + elapsed
    }
}
