//! What adapters share: the door for HTTP callers, bounded calls to outside agents, and jobs that run beside a leader.

mod allowed;
pub mod door;
mod jobs;
pub mod outgoing;

pub use allowed::Allowed;
pub use jobs::{Jobs, PAUSE, while_leading};
