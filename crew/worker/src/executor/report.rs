//! The result of running an agent, a check or `setup` during an attempt.

use std::process::ExitStatus;

use crewbus_harness::Obstacle;
use crewbus_protocol::Refusal;

use crate::session::Stop;

/// How a run ended.
pub enum RunEnd {
    Exited(ExitStatus),
    /// It stalled, or ran past the attempt's deadline. The text says which, as in "ran for over 2h".
    TimedOut(String),
    /// The claim on the task is no longer ours.
    ClaimLost(Refusal),
    /// The worker has to stop.
    Stopped(Stop),
}

impl RunEnd {
    /// The end of a run that has succeeded but has no exit status of its own.
    pub fn success() -> Self {
        Self::Exited(ExitStatus::default())
    }

    pub fn is_success(&self) -> bool {
        matches!(self, Self::Exited(status) if status.success())
    }
}

pub struct RunReport {
    pub end: RunEnd,
    /// The end of what a command printed, a harness's error or last message, or a model's answer.
    pub output: String,
    /// What kept a harness from finishing, by its own account.
    pub obstacle: Option<Obstacle>,
    /// Whether a harness has failed to resume its session, and so has done nothing.
    pub is_session_lost: bool,
}

impl RunReport {
    pub fn new(end: RunEnd, output: String) -> Self {
        Self { end, output, obstacle: None, is_session_lost: false }
    }

    pub fn without_output(end: RunEnd) -> Self {
        Self::new(end, String::new())
    }
}
