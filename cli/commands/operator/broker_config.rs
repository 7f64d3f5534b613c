//! `crewbus broker-config`: writes the configuration of a broker or a cluster, and the services' credentials.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::value_parser;
use crewbus_local::connection::DEFAULT_NATS_PORT;
use crewbus_server::broker::deployment::{self, Deployment, DeploymentOptions};

use super::tls::TlsArgs;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put the configuration, the credentials and the certificates; secrets that are there already are kept
    directory: PathBuf,
    /// A broker's name or address, as others reach it; give three or five for a cluster [default: 127.0.0.1]
    #[arg(long = "node", value_name = "HOST")]
    nodes: Vec<String>,
    /// The port for clients; a cluster's nodes also use the one 2000 above it
    #[arg(long, default_value_t = DEFAULT_NATS_PORT, value_parser = value_parser!(u16).range(1..=63_535))]
    port: u16,
    /// Where each broker keeps its data [default: the same directory]
    #[arg(long, value_name = "DIRECTORY")]
    store: Option<PathBuf>,
    /// Write files for an existing NATS deployment to include; give its number of JetStream nodes
    #[arg(long, value_name = "NODES", value_parser = value_parser!(u8).range(1..))]
    #[arg(conflicts_with_all = ["nodes", "port", "store"])]
    existing: Option<u8>,
    #[command(flatten)]
    tls: TlsArgs,
}

pub fn run(args: Args, session: &Session) -> Result<()> {
    let directory = std::path::absolute(&args.directory)?;
    if let Some(node_count) = args.existing {
        let files = deployment::write_include_files(&directory, node_count)?;
        return session.show(&files, |_| how_to_include(&directory));
    }

    let tls = args.tls.into_mode();
    let options = DeploymentOptions { directory, hosts: args.nodes, port: args.port, store: args.store, tls };
    session.show(&deployment::write_configs(&options)?, how_to_start)
}

fn how_to_start(deployment: &Deployment) -> String {
    let mut lines = vec!["Start each broker on its own host, and then the services:".to_owned()];
    for file in &deployment.config_files {
        lines.push(format!("  crewbus broker {}", file.display()));
    }

    let ca = deployment.ca_file.as_ref().map(|file| format!(" CREWBUS_CA={}", file.display())).unwrap_or_default();
    lines.push(format!("  export CREWBUS_URL={}{ca}", deployment.nats_url));
    lines.push(format!("  CREWBUS_SERVICE_CREDS={} crewbus serve all", deployment.credentials_file.display()));
    lines.join("\n")
}

fn how_to_include(directory: &Path) -> String {
    const INCLUDES: &str = "  accounts {
    include crewbus-accounts.conf
    YOUR-SYSTEM-ACCOUNT { users = [{ include crewbus-system-user.conf }] }
  }
  authorization { include crewbus-authorization.conf }
  jetstream { sync_interval: always }";
    format!(
        "Copy the three crewbus-*.conf from {} beside each node's configuration, and include them:\n\n{INCLUDES}",
        directory.display()
    )
}
