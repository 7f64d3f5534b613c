//! Commands for tasks, and for what tasks share: leases, entities and assumptions.

pub mod assumption;
pub mod entity;
pub mod lease;
pub mod task;
