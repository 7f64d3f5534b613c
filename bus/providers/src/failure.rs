//! Why a call failed.

use std::fmt;

use crewbus_protocol::{Timestamp, limits::MIB};

use crate::usage::Usage;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The call may succeed after a wait.
    RateLimited,
    /// Waiting does not help. A person has to add credit or raise a limit.
    OutOfQuota,
    Unauthenticated,
    /// The call could not be made: the provider's name is unknown, its settings are invalid, or it lacks a key, a model
    /// or a program that starts.
    Missing,
    Unreachable,
    TimedOut,
    /// Anything else.
    Failed,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// When the provider says that another call could succeed.
    pub retry_at: Option<Timestamp>,
    /// A failed call may still have cost something.
    pub usage: Usage,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_at: None, usage: Usage::default() }
    }

    pub(crate) fn other(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Failed, message)
    }

    pub(crate) fn missing(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Missing, message)
    }

    pub(crate) fn too_long(max_bytes: usize) -> Self {
        Self::other(format!("its answer reached the limit of {} MiB; ask for a shorter one", max_bytes / MIB))
    }

    pub(crate) fn with_usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
