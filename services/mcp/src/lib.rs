//! The server for the Model Context Protocol (MCP), by which a model uses the bus through tools.
//!
//! There are two ways to reach the same tools: [`serve_stdio`] serves one agent on standard input and output, and
//! [`http::routes`] serves any caller that has a token.
//!
//! A tool only translates its arguments into bus requests, and the replies into a result. The rules are all in the
//! services that it calls.

mod caller;
pub mod http;
mod server;
mod tools;

pub use caller::{Caller, CallerResolver, Checkout};
pub use server::serve_stdio;
