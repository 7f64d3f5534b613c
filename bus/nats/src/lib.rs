//! crewbus on NATS: the [`Client`] that agents use, and the runtime that puts a replica on JetStream.

mod chunks;
mod client;
mod door;
mod host;
mod index;
mod links;
pub mod log;
mod stream;

pub use client::Client;
pub use host::{host, leads};
pub use links::{CREW_ACCOUNT, Credentials, Links, OLDEST_BROKER, USERS, check_version};
pub use stream::Stream;
