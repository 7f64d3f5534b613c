//! The tools that agents call. The `tools` service lists them and records each call, and the `invoker` makes the calls.

pub mod invoker;
pub mod tools;
