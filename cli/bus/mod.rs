//! Running the bus: the broker, and the services on it.

pub mod fetch;
pub mod services;
pub mod settings;
pub mod telemetry;
pub mod tls;

use std::path::PathBuf;

use crate::commands::operator::broker_config;
use anyhow::{Context, Result};
use crewbus_local::connection;
use crewbus_local::home::{Home, variable};
use crewbus_nats::Links;

/// Connects with the services' credentials: those of `CREWBUS_SERVICE_CREDS`, or else the home's.
pub async fn connect() -> Result<Links> {
    let endpoint = connection::configured_endpoint()?;
    let own = Home::find()?.join("broker").join(broker_config::CREDENTIALS_FILE);
    let credentials = broker_config::read_credentials(&variable("CREWBUS_SERVICE_CREDS").map_or(own, PathBuf::from));
    Links::connect(&endpoint, credentials.context("CREWBUS_SERVICE_CREDS must name the services' credentials")?).await
}
