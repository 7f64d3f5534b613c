//! Tasks, and the leases that keep agents out of each other's way.

pub mod branch;
pub mod delegation;
pub mod last_words;
pub mod lease;
pub mod task;
pub mod verification;
