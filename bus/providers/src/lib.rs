//! Calls model providers, through an HTTP API or by running a program, with one type of request and of response.
//!
//! Three things hold for every call: it ends by its deadline, its program does not outlive it, and nothing that it
//! reports contains a key.
//!
//! This crate knows nothing of agents or budgets. The caller checks those first, and charges the usage afterwards.

mod api;
mod call;
mod catalog;
mod dispatch;
mod environment;
mod failure;
mod limits;
mod parse;
mod probe;
mod program;
mod prompt;
mod provider;
mod routing;
mod settings;
#[cfg(test)]
mod tests;
mod types;
mod usage;

pub use self::{
    dispatch::Providers,
    failure::{Failure, FailureKind},
    parse::{CodeBlock, code_blocks, extract_json},
    probe::Probe,
    routing::Preference,
    types::{Message, Request, Response},
    usage::{Billing, ModelUsage, Usage, total as total_usage},
};
