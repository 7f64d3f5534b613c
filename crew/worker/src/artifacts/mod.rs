//! Sends logs and diffs to the `artifacts` service.
//!
//! They are only for people to read. So a failure to store one never fails an attempt or a check, and holds it up for
//! only a moment.

mod diff;
mod log;

use std::time::Duration;

pub use self::{diff::store_diff, log::StoredLog};

/// How long one request waits for the service.
const TIMEOUT: Duration = Duration::from_secs(3);
