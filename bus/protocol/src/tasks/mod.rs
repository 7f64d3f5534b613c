//! Tasks, and the leases that keep agents out of each other's way.

pub mod artifacts;
pub mod branch;
mod commit;
pub mod delegation;
pub mod last_words;
pub mod lease;
mod profile;
pub mod review;
pub mod task;
pub mod verification;
