//! Runs the bus: a broker, the services on it, and what an operator does to its ledger.
//!
//! [`up`] runs a broker and every service in one process. [`serve`] runs some of the services against a broker that
//! runs elsewhere. To add a service, add a row to the table in `services/table.rs`.
//!
//! This crate prints nothing. It reports through `tracing`, and through the callbacks that its entry points take.
//!
//! The larger public functions return a `LocalBoxFuture` instead of being `async`. The body of an `async fn` is
//! compiled in the crate that awaits it, while a boxed future is compiled once, here.

pub mod broker;
mod credentials;
mod http;
pub mod ledger;
pub mod notify;
pub mod serve;
mod services;
mod settings;
mod startup;
mod telemetry;
pub mod tls;
pub mod up;
pub mod workspace;

pub use credentials::connect;
