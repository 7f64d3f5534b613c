//! How a command ended.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use crewbus_protocol::format_duration;

/// Why we kill a command that tries to use a terminal which it was not given.
pub const TERMINAL_PROMPT_REASON: &str = "stopped to ask something on the terminal, where nobody can answer";
/// How long a process has to exit after it is asked to stop. Then it is killed.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// A shell reports a process that a signal ended as this number plus the signal's.
pub const SIGNAL_EXIT_CODE_BASE: u8 = 128;

/// How a command with a time limit ended.
#[derive(Debug)]
pub enum Exit {
    Status(ExitStatus),
    /// We killed it. The text gives the reason, such as "took over 15m".
    Killed(String),
}

impl Exit {
    pub(crate) fn timed_out(limit: Duration) -> Self {
        Self::Killed(format!("took over {}", format_duration(limit)))
    }

    pub fn is_success(&self) -> bool {
        matches!(self, Self::Status(status) if status.success())
    }
}

/// The exit code that a shell would report for `status`.
pub fn exit_code(status: ExitStatus) -> u8 {
    if let Some(code) = status.code() {
        code as u8
    } else if let Some(signal) = status.signal() {
        SIGNAL_EXIT_CODE_BASE + signal as u8
    } else {
        1
    }
}
