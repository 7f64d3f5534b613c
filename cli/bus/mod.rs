//! Running the bus: the broker, and the services on it.

pub mod broker;
pub mod config;
pub mod fetch;
pub mod notify;
pub mod on_demand;
pub mod serve;
pub mod services;
pub mod settings;
mod telemetry;
pub mod tls;
pub mod up;

use std::path::PathBuf;

use anyhow::{Context, Result};
use crewbus_nats::Links;

use crate::{
    home::{Home, variable},
    session,
};

pub const LOOPBACK: &str = "127.0.0.1";
pub const NATS_PORT: u16 = 4766;
pub const HTTP_PORT: u16 = 4767;

/// Connects with the services' credentials: those of `CREWBUS_SERVICE_CREDS`, or else the home's.
pub async fn connect() -> Result<Links> {
    let endpoint = session::known_endpoint()?;
    let own = Home::find()?.join("broker").join(config::CREDENTIALS_FILE);
    let credentials = config::read_credentials(&variable("CREWBUS_SERVICE_CREDS").map_or(own, PathBuf::from));
    Links::connect(&endpoint, credentials.context("CREWBUS_SERVICE_CREDS must name the services' credentials")?).await
}
