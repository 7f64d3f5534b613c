//! The service's timers.

use crewbus_replica::Deadline;

/// Ten years. A client may declare any duration, and this is as good as never.
const MAX_COUNTDOWN_SECS: u64 = 10 * 366 * 86_400;

/// Identifies a timer. Each has the ASP id of its agent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Makes the agent `unreachable`. Each of its own events restarts this.
    Silence(String),
    /// Makes the agent `stalled`. A rise of its `progressSeq` restarts this.
    Stall(String),
    /// Drops an agent that has been gone for a long time.
    Forget(String),
    /// Sends the totals in the agent's heartbeats to the `usage` service.
    SendUsage(String),
    /// Makes a task `timed-out`.
    TaskDeadline { agent_id: String, task_id: String },
}

/// How long an agent may be silent: 2.5 heartbeat intervals.
pub fn silence_timeout(heartbeat_interval_sec: u64) -> Deadline {
    Deadline::after_ms(heartbeat_interval_sec * 2_500)
}

/// A countdown whose length a client has declared.
pub fn after_seconds(seconds: u64) -> Deadline {
    Deadline::after_ms(seconds.min(MAX_COUNTDOWN_SECS) * 1_000)
}
