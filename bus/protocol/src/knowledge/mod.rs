//! What the crew knows: its assumptions, its agents' past decisions, and their observations.

pub mod decision;
pub mod memory;
