//! What the adapters share: handling of incoming HTTP requests, bounded calls to outside agents and tools, and
//! background jobs that run in the process that leads a service.

mod allowlist;
pub mod incoming;
mod jobs;
pub mod outgoing;

pub use allowlist::UrlAllowlist;
pub use jobs::{JOB_RETRY_DELAY, KeyedJobs, while_leading};
