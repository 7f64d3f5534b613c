//! Running the bus: the broker, and the services on it.

pub mod fetch;
pub mod services;
pub mod settings;
pub mod telemetry;
pub mod tls;

use std::path::PathBuf;

use anyhow::{Context, Result};
use crewbus_local::{connection, environment::variable, home::Home};
use crewbus_nats::ServiceConnections;

use crate::commands::operator::broker_config;

/// Connects with the services' credentials: those of `CREWBUS_SERVICE_CREDS`, or else the home's.
pub async fn connect() -> Result<ServiceConnections> {
    let endpoint = connection::configured_endpoint()?;
    let own = Home::find()?.join("broker").join(broker_config::CREDENTIALS_FILE);
    let credentials = broker_config::read_credentials(&variable("CREWBUS_SERVICE_CREDS").map_or(own, PathBuf::from));
    ServiceConnections::connect(
        &endpoint,
        credentials.context("CREWBUS_SERVICE_CREDS must name the services' credentials")?,
    )
    .await
}
