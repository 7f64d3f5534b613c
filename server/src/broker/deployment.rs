//! Writes the files for brokers that an operator starts: one broker, a cluster, or an existing NATS deployment.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf, absolute},
};

use anyhow::Result;
use crewbus_local::connection::LOOPBACK;
use crewbus_nats::SYSTEM_USER;
use crewbus_protocol::Refusal;
use serde::Serialize;

use super::config::{self, Node};
use crate::{credentials, tls::TlsMode};

/// Describes a new broker or cluster.
pub struct DeploymentOptions {
    /// Where the configurations, the credentials and the certificates go.
    pub directory: PathBuf,
    /// The host of each node. An empty list means one node, on loopback.
    pub hosts: Vec<String>,
    /// The port for clients, which is the same on every node.
    pub port: u16,
    /// Where each node keeps its data, if not in `directory`.
    pub store: Option<PathBuf>,
    pub tls: TlsMode,
}

/// The files that were written for a new broker or cluster, and how to reach it.
#[derive(Serialize)]
pub struct Deployment {
    /// One file for each node.
    #[serde(rename = "configs")]
    pub config_files: Vec<PathBuf>,
    #[serde(rename = "service_creds")]
    pub credentials_file: PathBuf,
    /// The nodes' addresses, with commas between them.
    pub nats_url: String,
    pub ca_file: Option<PathBuf>,
}

/// The files that were written for an existing deployment to include in its own configuration.
#[derive(Serialize)]
pub struct IncludeFiles {
    #[serde(rename = "configs")]
    pub config_files: Vec<PathBuf>,
    #[serde(rename = "service_creds")]
    pub credentials_file: PathBuf,
}

/// Writes a whole configuration for each node. Secrets that are in the directory already are kept.
pub fn write_configs(options: &DeploymentOptions) -> Result<Deployment> {
    let directory = absolute(&options.directory)?;
    let hosts = checked_hosts(&options.hosts)?;
    let credentials = credentials::load_or_create(&directory, hosts.len() as u8)?;
    let certificates = options.tls.certificates(&hosts, &directory)?;
    let store = absolute(options.store.as_ref().unwrap_or(&directory))?;

    let is_cluster = hosts.len() > 1;
    let mut config_files = Vec::new();
    let mut urls = Vec::new();
    for (index, host) in hosts.iter().enumerate() {
        let name = if is_cluster { format!("nats-{}", index + 1) } else { "nats".to_owned() };
        let node = Node {
            host,
            port: options.port,
            store: &store.join(&name),
            certificates: certificates.as_ref(),
            credentials: &credentials,
        };
        let config = if is_cluster { node.config_in_cluster(&name, &hosts)? } else { node.config()? };

        let file = directory.join(format!("{name}.conf"));
        config::save(&file, &config)?;
        config_files.push(file);
        urls.push(node.url());
    }

    Ok(Deployment {
        config_files,
        credentials_file: directory.join(credentials::FILE_NAME),
        nats_url: urls.join(","),
        ca_file: certificates.and_then(|certificates| certificates.ca),
    })
}

fn checked_hosts(hosts: &[String]) -> Result<Vec<&str>, Refusal> {
    if hosts.is_empty() {
        return Ok(vec![LOOPBACK]);
    }

    let has_duplicates = BTreeSet::from_iter(hosts).len() < hosts.len();
    if has_duplicates || !matches!(hosts.len(), 1 | 3 | 5 | 7) {
        let problem = "give one, or three, five or seven different ones; an even number survives no more failures";
        return Err(Refusal::invalid("node", problem));
    }
    Ok(hosts.iter().map(String::as_str).collect())
}

/// Writes the parts of a configuration that an existing deployment with `node_count` JetStream nodes must include.
pub fn write_include_files(directory: &Path, node_count: u8) -> Result<IncludeFiles> {
    let credentials = credentials::load_or_create(directory, node_count)?;
    let parts = [
        ("crewbus-accounts.conf", config::accounts(&credentials)),
        ("crewbus-authorization.conf", config::authorization(&credentials)?),
        ("crewbus-system-user.conf", config::user(SYSTEM_USER, &credentials)),
    ];

    let mut config_files = Vec::new();
    for (file_name, part) in parts {
        let file = directory.join(file_name);
        config::save(&file, &part)?;
        config_files.push(file);
    }
    Ok(IncludeFiles { config_files, credentials_file: directory.join(credentials::FILE_NAME) })
}
