//! A leader's timers. They are never recorded: a new leader derives them from the state.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crewbus_protocol::Timestamp;

use crate::Now;

/// Added to every restarted countdown, since holders need a moment to reconnect before they can renew.
const RECONNECT_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    /// A countdown. It starts again in full after any disturbance, so it may end late but never early.
    After(Duration),
    /// A calendar deadline.
    At(Timestamp),
}

impl When {
    pub fn after_ms(ms: u64) -> Self {
        Self::After(Duration::from_millis(ms))
    }
}

pub(crate) struct Timers<T> {
    /// Each timer's setting, and the end of its countdown.
    armed: BTreeMap<T, (When, Duration)>,
    countdowns: BTreeSet<(Duration, T)>,
    deadlines: BTreeSet<(Timestamp, T)>,
}

impl<T: Ord + Clone> Timers<T> {
    pub fn new() -> Self {
        Self { armed: BTreeMap::new(), countdowns: BTreeSet::new(), deadlines: BTreeSet::new() }
    }

    pub fn set(&mut self, timer: T, when: Option<When>, now: Duration) {
        match self.armed.remove(&timer) {
            Some((When::After(_), end)) => _ = self.countdowns.remove(&(end, timer.clone())),
            Some((When::At(at), _)) => _ = self.deadlines.remove(&(at, timer.clone())),
            None => {}
        }
        let Some(when) = when else { return };
        let end = if let When::After(length) = when { now + length } else { now };
        match when {
            When::After(_) => self.countdowns.insert((end, timer.clone())),
            When::At(at) => self.deadlines.insert((at, timer.clone())),
        };
        self.armed.insert(timer, (when, end));
    }

    pub fn restart(&mut self, now: Now) {
        self.countdowns.clear();
        for (timer, (when, end)) in &mut self.armed {
            if let When::After(length) = when {
                *end = now.steady + *length + RECONNECT_GRACE;
                self.countdowns.insert((*end, timer.clone()));
            }
        }
    }

    pub fn remaining(&self, timer: &T, now: Now) -> Option<Duration> {
        self.armed.get(timer).map(|(_, end)| end.saturating_sub(now.steady))
    }

    /// How long until the next timer is due.
    pub fn next(&self, now: Now) -> Option<Duration> {
        let countdown = self.countdowns.first().map(|(end, _)| end.saturating_sub(now.steady));
        let deadline = self.deadlines.first().map(|(at, _)| (*at - now.wall).to_std().unwrap_or_default());
        countdown.into_iter().chain(deadline).min()
    }

    /// Takes one timer that was due at `then`, and still is: the calendar may have been set back since.
    pub fn pop_due(&mut self, then: Now, now: Now) -> Option<T> {
        let countdown = self.countdowns.first().filter(|(end, _)| *end <= then.steady).map(|(_, timer)| timer);
        let deadline = self.deadlines.first().filter(|(at, _)| *at <= then.wall.min(now.wall)).map(|(_, timer)| timer);
        let timer = countdown.or(deadline)?.clone();
        self.set(timer.clone(), None, then.steady);
        Some(timer)
    }
}
