//! crewbus on NATS.
//!
//! An agent uses a [`Client`] to call the bus, and a [`Run`] to register itself and send heartbeats.
//!
//! The rest is for the processes that run services. [`host_service`] runs a replica of a stateful service and keeps
//! its ledger on JetStream, and [`serve_stateless`] runs a service that stores nothing.
//!
//! The larger public functions return a `BoxFuture` instead of being `async`. The body of an `async fn` is compiled
//! again in every crate that awaits it, while a boxed future is compiled once, here.

mod client;
mod client_pool;
mod connections;
mod credentials;
pub mod discovery;
mod endpoint;
mod host;
pub mod ledger_service;
mod publish;
mod request_decoder;
mod retry;
mod run;
mod spans;
mod stateless;
mod stream;
mod uploads;

pub use client::Client;
pub use client_pool::ClientPool;
pub use connections::{ServiceConnections, check_broker_version};
pub use credentials::{CREW_ACCOUNT, CREW_USER, LEDGER_ACCOUNT, LEDGER_USER, SYSTEM_USER, ServiceCredentials};
pub use crewbus_protocol::address::{bare_host, is_loopback};
pub use endpoint::Endpoint;
pub use host::{HostContext, has_leader, host_service};
pub use retry::{retry_transient, retry_while};
pub use run::Run;
pub use spans::export_spans;
pub use stateless::serve_stateless;
pub use stream::{LedgerStream, StreamRestorer};
