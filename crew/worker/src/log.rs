//! The log lines of a worker or a judge.
//!
//! This crate's spans are at the debug level, so that the usual log has no span prefixes. Each line therefore names its
//! agent itself. A line may quote an agent, so line breaks and control characters are removed from it.

use std::fmt::Display;

use crewbus_protocol::{Name, sanitize_line};

pub fn info(agent: &Name, text: impl Display) {
    tracing::info!("[{agent}] {}", sanitize_line(text));
}

/// Reports a failure that the agent carries on after.
pub fn warn(agent: &Name, text: impl Display) {
    tracing::warn!("[{agent}] {}", sanitize_line(text));
}

/// Reports a failure that is routine, or that another line reports already.
pub fn debug(agent: &Name, text: impl Display) {
    tracing::debug!("[{agent}] {}", sanitize_line(text));
}

pub fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
