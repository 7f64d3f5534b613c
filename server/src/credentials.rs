//! The file that holds the services' credentials, and connecting to the broker with them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use crewbus_local::{
    connection::configured_endpoint, environment::variable, files::write_private, home::Home, input::read_text,
};
use crewbus_nats::{ServiceConnections, ServiceCredentials};
use crewbus_protocol::limits::MIB;
use futures_util::{FutureExt, future::LocalBoxFuture};

use crate::settings::broker_directory;

pub const FILE_NAME: &str = "service-creds.json";
/// How many nodes of a cluster keep a copy of each ledger. With fewer nodes than this, there is one copy.
const CLUSTER_REPLICAS: u8 = 3;

/// Connects to the broker with the services' credentials: those that `CREWBUS_SERVICE_CREDS` names, or else the home's.
pub fn connect() -> LocalBoxFuture<'static, Result<ServiceConnections>> {
    async {
        let endpoint = configured_endpoint()?;
        let file_in_home = broker_directory(&Home::find()?).join(FILE_NAME);
        let file = variable("CREWBUS_SERVICE_CREDS").map_or(file_in_home, PathBuf::from);
        let credentials = read(&file).context("CREWBUS_SERVICE_CREDS must name the services' credentials")?;
        ServiceConnections::connect(&endpoint, credentials).await
    }
    .boxed_local()
}

/// Returns the credentials in `directory`, and creates them if there are none.
///
/// Existing secrets are always kept. Only the number of replicas is changed, to suit a broker of `node_count` nodes.
pub fn load_or_create(directory: &Path, node_count: u8) -> Result<ServiceCredentials> {
    let path = directory.join(FILE_NAME);
    let replicas = if node_count >= CLUSTER_REPLICAS { CLUSTER_REPLICAS } else { 1 };

    let credentials = if path.exists() {
        let existing = read(&path)?;
        if existing.replicas == replicas {
            return Ok(existing);
        }
        ServiceCredentials { replicas, ..existing }
    } else {
        ServiceCredentials::generate(replicas)
    };

    write_private(&path, &serde_json::to_string_pretty(&credentials)?)?;
    Ok(credentials)
}

fn read(path: &Path) -> Result<ServiceCredentials> {
    let text = read_text(path, MIB)?;
    // The parser's own error is dropped, because it could quote a secret.
    serde_json::from_str(&text).ok().with_context(|| {
        format!("{} does not hold service credentials; `crewbus broker-config` writes them", path.display())
    })
}
