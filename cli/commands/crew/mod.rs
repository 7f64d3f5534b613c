//! Commands that run the crew: its workers, its judge, and shipping their work.

pub mod demo;
pub mod role;
pub mod ship;
pub mod start;
pub mod work;
