//! A leader's timers. They are never recorded: a new leader derives them from the state.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crewbus_protocol::Timestamp;

use crate::time::Now;

/// Added to every restarted countdown, since holders need a moment to reconnect before they can renew.
const RECONNECT_GRACE: Duration = Duration::from_secs(2);

/// When a timer fires.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deadline {
    /// After a countdown on the monotonic clock. It starts again in full after any interruption, such as a takeover or
    /// a lost connection, so it may end late but never early.
    After(Duration),
    /// At a time on the wall clock.
    At(Timestamp),
}

impl Deadline {
    pub fn after_ms(ms: u64) -> Self {
        Self::After(Duration::from_millis(ms))
    }
}

enum RunningTimer {
    Countdown { length: Duration, ends_at: Duration },
    WallClock(Timestamp),
}

/// The running timers. `T` is the service's own name for a timer.
pub(crate) struct Timers<T> {
    running: BTreeMap<T, RunningTimer>,
    /// The countdowns, in the order in which they end.
    countdowns: BTreeSet<(Duration, T)>,
    /// The other timers, in the order in which they are due.
    wall_clock_timers: BTreeSet<(Timestamp, T)>,
}

impl<T: Ord + Clone> Timers<T> {
    pub fn new() -> Self {
        Self { running: BTreeMap::new(), countdowns: BTreeSet::new(), wall_clock_timers: BTreeSet::new() }
    }

    /// Starts a timer, or starts it again if it is running.
    pub fn start(&mut self, timer: T, deadline: Deadline, now: Now) {
        self.cancel(&timer);
        match deadline {
            Deadline::After(length) => {
                let ends_at = now.monotonic + length;
                self.countdowns.insert((ends_at, timer.clone()));
                self.running.insert(timer, RunningTimer::Countdown { length, ends_at });
            }
            Deadline::At(at) => {
                self.wall_clock_timers.insert((at, timer.clone()));
                self.running.insert(timer, RunningTimer::WallClock(at));
            }
        }
    }

    pub fn cancel(&mut self, timer: &T) {
        match self.running.remove_entry(timer) {
            Some((timer, RunningTimer::Countdown { ends_at, .. })) => {
                self.countdowns.remove(&(ends_at, timer));
            }
            Some((timer, RunningTimer::WallClock(at))) => {
                self.wall_clock_timers.remove(&(at, timer));
            }
            None => {}
        }
    }

    pub fn is_running(&self, timer: &T) -> bool {
        self.running.contains_key(timer)
    }

    /// Starts every countdown again in full, with [`RECONNECT_GRACE`] added.
    pub fn restart_countdowns(&mut self, now: Now) {
        self.countdowns.clear();
        for (timer, running) in &mut self.running {
            if let RunningTimer::Countdown { length, ends_at } = running {
                *ends_at = now.monotonic + *length + RECONNECT_GRACE;
                self.countdowns.insert((*ends_at, timer.clone()));
            }
        }
    }

    /// How long a running countdown has left. For a running wall-clock timer, it is zero.
    pub fn time_left(&self, timer: &T, now: Now) -> Option<Duration> {
        match self.running.get(timer)? {
            RunningTimer::Countdown { ends_at, .. } => Some(ends_at.saturating_sub(now.monotonic)),
            RunningTimer::WallClock(_) => Some(Duration::ZERO),
        }
    }

    pub fn time_until_next(&self, now: Now) -> Option<Duration> {
        let countdown = self.countdowns.first().map(|(ends_at, _)| ends_at.saturating_sub(now.monotonic));
        // `to_std` fails for a time in the past, which is due at once.
        let wall_clock = self.wall_clock_timers.first().map(|(at, _)| (*at - now.wall).to_std().unwrap_or_default());
        [countdown, wall_clock].into_iter().flatten().min()
    }

    /// Removes and returns one timer that was due at `as_of` and still is: the wall clock may have been set back since.
    pub fn pop_due(&mut self, as_of: Now, now: Now) -> Option<T> {
        let timer = if let Some((ends_at, timer)) = self.countdowns.first()
            && *ends_at <= as_of.monotonic
        {
            timer.clone()
        } else if let Some((at, timer)) = self.wall_clock_timers.first()
            && *at <= as_of.wall.min(now.wall)
        {
            timer.clone()
        } else {
            return None;
        };
        self.cancel(&timer);
        Some(timer)
    }
}
