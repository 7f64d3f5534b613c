//! Commands for model providers, prompts, evals and tools, and for what they cost.

pub mod ask;
pub mod budget;
pub mod cost;
pub mod display;
pub mod eval;
pub mod prompt;
pub mod stats;
pub mod tool;
