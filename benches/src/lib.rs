//! The parts of the benchmark that need no peer's client: taking measurements, and reporting them.

pub mod measure;
pub mod process;
pub mod report;
pub mod statistics;
