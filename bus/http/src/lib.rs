//! What the adapters share: handling of incoming HTTP requests, bounded calls to outside agents and tools, and
//! background jobs that run in the process that leads a service.

mod allowlist;
pub mod door;
mod jobs;
pub mod outgoing;

pub use allowlist::Allowed;
pub use jobs::{Jobs, PAUSE, while_leading};
