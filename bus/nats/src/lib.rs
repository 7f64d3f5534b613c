//! crewbus on NATS: the [`Client`] that agents use, and the runtime that puts a replica on JetStream.

mod callers;
mod chunks;
mod client;
pub mod discovery;
mod door;
mod endpoint;
mod handover;
mod host;
mod index;
mod links;
mod loading;
pub mod log;
mod refill;
mod retry;
mod run;
mod spans;
mod stateless;
mod stream;

pub use callers::Callers;
pub use client::Client;
pub use endpoint::{Endpoint, bare_host, is_loopback};
pub use host::{Hosting, host, leads};
pub use links::{CREW_ACCOUNT, Credentials, LEDGER_ACCOUNT, Links, OLDEST_BROKER, USERS, check_version};
pub use refill::Refill;
pub use retry::{retry_transient, retry_while};
pub use run::Run;
pub use spans::export_spans;
pub use stateless::serve_stateless;
pub use stream::Stream;
