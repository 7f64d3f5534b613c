//! Tasks, and the leases that keep agents out of each other's way.

pub mod branch;
pub mod delegation;
pub mod lease;
pub mod task;
