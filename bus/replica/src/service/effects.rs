//! What follows from an event besides the change of state.

use std::borrow::Cow;

use serde::Serialize;

use crate::{archive::ArchivedItem, json::to_json, timers::Deadline};

/// Collects items to archive, changes to timers and waiters to wake. Only a leader acts on the last two.
pub struct Effects<Timer> {
    pub(crate) archived: Vec<ArchivedItem>,
    pub(crate) timer_changes: Vec<TimerChange<Timer>>,
    /// These are started after `timer_changes` have been made.
    pub(crate) timers_unless_running: Vec<(Timer, Deadline)>,
    pub(crate) wake_keys: Vec<Cow<'static, str>>,
}

pub(crate) enum TimerChange<Timer> {
    Start(Timer, Deadline),
    Cancel(Timer),
}

impl<Timer> Default for Effects<Timer> {
    fn default() -> Self {
        Self {
            archived: Vec::new(),
            timer_changes: Vec::new(),
            timers_unless_running: Vec::new(),
            wake_keys: Vec::new(),
        }
    }
}

impl<Timer> Effects<Timer> {
    /// Puts an item in the archive index, so that the service can drop it from memory.
    pub fn archive(&mut self, key: impl ToString, item: &impl Serialize) {
        self.archived.push((key.to_string(), to_json(item)));
    }

    /// Starts a timer, or starts it again if it is running.
    pub fn start_timer(&mut self, timer: Timer, deadline: Deadline) {
        self.timer_changes.push(TimerChange::Start(timer, deadline));
    }

    /// Starts a timer. One that is running keeps its deadline.
    pub fn start_timer_unless_running(&mut self, timer: Timer, deadline: Deadline) {
        self.timers_unless_running.push((timer, deadline));
    }

    pub fn cancel_timer(&mut self, timer: Timer) {
        self.timer_changes.push(TimerChange::Cancel(timer));
    }

    /// Has the requests that wait on `key` decided again, oldest first.
    pub fn wake_waiters(&mut self, key: impl Into<Cow<'static, str>>) {
        self.wake_keys.push(key.into());
    }
}
