//! Running the bus: the broker, and the services on it.

mod broker;
pub mod config;
pub mod fetch;
pub mod serve;
mod services;
pub mod up;

const NATS_PORT: u16 = 4766;
const HTTP_PORT: u16 = 4767;
