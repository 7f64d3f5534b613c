//! Calls to language models, the prompts that they use, and the evals that test them.

pub mod conversation;
pub mod eval;
pub mod prompts;
pub mod runner;
