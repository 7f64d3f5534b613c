//! Runs a set of services in this process, for every workspace of the broker.
//!
//! Services talk to each other over NATS even when they share a process. `table` says what each service consists of,
//! `jobs` and `routes` have the parts that it names, and `host` starts and supervises them.

mod context;
mod host;
mod jobs;
mod routes;
mod table;

pub use self::{
    host::{HostOptions, ServiceHost},
    table::stateful_service,
};
