//! Readers of the files that people import: plans, agent definitions, eval suites, and other tools' formats.

pub mod assumption_file;
pub mod beads;
pub mod definitions;
pub mod plan;
pub mod suites;
