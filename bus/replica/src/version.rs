//! The version of saved state, which is all that a snapshot or a checkpoint holds.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The version of saved state. Each part is one more than the number of migration steps that led to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateVersion {
    /// The version of what the replica saves for every service alike.
    pub replica: usize,
    /// The version of the service's own state and its archived items.
    pub service: usize,
}

/// State that names no version has version 1.
impl Default for StateVersion {
    fn default() -> Self {
        Self { replica: 1, service: 1 }
    }
}

impl fmt::Display for StateVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.replica, self.service)
    }
}
