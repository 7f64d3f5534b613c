//! The broker's configuration, and the services' credentials that go with it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use crewbus_local::{connection::DEFAULT_NATS_PORT, files::write_private, input::read_text};
use crewbus_nats::{CREW_ACCOUNT, LEDGER_ACCOUNT, SERVICE_USERS, ServiceCredentials, bare_host};
use crewbus_protocol::{Refusal, limits};
use serde_json::{Value, json};

use crate::{
    bus::tls::{self, Certificates},
    session::Session,
};

pub const CREDENTIALS_FILE: &str = "service-creds.json";
/// Seconds. Longer than a client waits to connect, so that it can tell a bad token from a missing access service.
const CALLOUT_TIMEOUT: u64 = 3;
/// A node's port for the other nodes is this much above its port for clients.
const ROUTE_OFFSET: u16 = 2_000;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put the configuration, the credentials and the certificates; secrets that are there are kept
    directory: PathBuf,
    /// A broker's name or address, as others reach it; give three or five for a cluster [default: 127.0.0.1]
    #[arg(long = "node", value_name = "HOST")]
    nodes: Vec<String>,
    /// The port for clients; a cluster's nodes also use the one 2000 above it
    #[arg(long, default_value_t = DEFAULT_NATS_PORT, value_parser = clap::value_parser!(u16).range(1..=63_535))]
    port: u16,
    /// Where each broker keeps its data [default: the same directory]
    #[arg(long, value_name = "DIRECTORY")]
    store: Option<PathBuf>,
    /// Write pieces to include in the configuration of a NATS deployment that has this many JetStream nodes
    #[arg(long, value_name = "NODES", conflicts_with_all = ["nodes", "port", "store"], value_parser = clap::value_parser!(u8).range(1..))]
    existing: Option<u8>,
    #[command(flatten)]
    tls: tls::Args,
}

/// One broker.
pub struct Node<'a> {
    pub host: &'a str,
    /// 0 is any free one.
    pub port: u16,
    pub store: &'a Path,
    pub tls: Option<&'a Certificates>,
    pub credentials: &'a ServiceCredentials,
}

pub fn read_credentials(path: &Path) -> Result<ServiceCredentials> {
    // The parser's own message could quote a secret.
    let credentials = serde_json::from_str(&read_text(path, limits::MIB)?).ok();
    credentials.with_context(|| {
        format!("{} does not hold service credentials; `crewbus broker-config` writes them", path.display())
    })
}

/// The credentials in a directory, made now if it has none.
pub fn credentials_in(directory: &Path, nodes: u8) -> Result<ServiceCredentials> {
    let (path, replicas) = (directory.join(CREDENTIALS_FILE), if nodes >= 3 { 3 } else { 1 });
    let kept = path.exists().then(|| read_credentials(&path)).transpose()?;
    if let Some(kept) = kept.clone().filter(|kept| kept.replicas == replicas) {
        return Ok(kept);
    }
    let credentials = ServiceCredentials { replicas, ..kept.unwrap_or_else(|| ServiceCredentials::generate(replicas)) };
    write_private(&path, &serde_json::to_string_pretty(&credentials)?).map(|()| credentials)
}

pub fn save(path: PathBuf, config: &Value) -> Result<PathBuf> {
    write_private(&path, &format!("{config:#}\n")).map(|()| path)
}

fn user(credentials: &ServiceCredentials, which: usize) -> Value {
    json!({ "user": SERVICE_USERS[which], "password": credentials.password })
}

fn accounts(credentials: &ServiceCredentials) -> Value {
    json!({ LEDGER_ACCOUNT: { "jetstream": "enabled", "users": [user(credentials, 0)] }, CREW_ACCOUNT: { "users": [user(credentials, 1)] } })
}

/// The callout gets every client that the broker does not know. The users of a deployment's own accounts are left alone.
fn authorization(credentials: &ServiceCredentials) -> Result<Value> {
    let issuer = credentials.issuer_key()?.public_key();
    let callout = json!({ "issuer": issuer, "account": LEDGER_ACCOUNT, "auth_users": SERVICE_USERS, "allowed_accounts": [CREW_ACCOUNT] });
    Ok(json!({ "timeout": CALLOUT_TIMEOUT, "auth_callout": callout }))
}

impl Node<'_> {
    pub fn url(&self, port: u16) -> String {
        format!("{}://{}:{port}", if self.tls.is_some() { "tls" } else { "nats" }, self.host)
    }

    pub fn config(&self) -> Result<Value> {
        let mut config = json!({
            "host": bare_host(self.host),
            "port": if self.port == 0 { -1 } else { i32::from(self.port) },
            "jetstream": { "store_dir": self.store, "sync_interval": "always" },
            // A leader that has vanished must soon lose its subscriptions.
            "ping_interval": "2s",
            "accounts": accounts(self.credentials),
            "system_account": "SYS",
            "authorization": authorization(self.credentials)?,
        });
        config["accounts"]["SYS"] = json!({ "users": [user(self.credentials, 2)] });
        self.tls.iter().for_each(|tls| config["tls"] = json!({ "cert_file": tls.cert, "key_file": tls.key }));
        Ok(config)
    }

    fn config_in_cluster(&self, name: &str, hosts: &[&str]) -> Result<Value> {
        let (mut config, port, password) = (self.config()?, self.port + ROUTE_OFFSET, &self.credentials.password);
        let routes: Vec<_> = hosts.iter().map(|host| format!("nats://route:{password}@{host}:{port}")).collect();
        config["server_name"] = json!(name);
        config["cluster"] = json!({
            "name": "crewbus", "host": config["host"], "port": port, "routes": routes, "no_advertise": true, "ping_interval": "1s",
            "authorization": { "user": "route", "password": password },
        });
        if let Some(tls) = self.tls {
            config["cluster"]["tls"] = config["tls"].clone();
            tls.ca.iter().for_each(|ca| config["cluster"]["tls"]["ca_file"] = json!(ca));
        }
        Ok(config)
    }
}

pub fn run(args: Args, session: &Session) -> Result<()> {
    let directory = std::path::absolute(&args.directory)?;
    if let Some(nodes) = args.existing {
        return write_pieces(&directory, nodes, session);
    }
    let mut hosts: Vec<_> = args.nodes.iter().map(String::as_str).collect();
    hosts.extend(hosts.is_empty().then_some("127.0.0.1"));
    if !matches!(hosts.len(), 1 | 3 | 5 | 7) || hosts.iter().enumerate().any(|(n, host)| hosts[..n].contains(host)) {
        return Err(Refusal::invalid(
            "node",
            "give one, or three, five or seven different ones; an even number survives no more failures",
        )
        .into());
    }
    let (credentials, tls) =
        (credentials_in(&directory, hosts.len() as u8)?, args.tls.certificates(&hosts, &directory)?);
    let store = std::path::absolute(args.store.as_ref().unwrap_or(&directory))?;
    let (mut configs, mut urls) = (Vec::new(), Vec::new());
    for (host, n) in hosts.iter().zip(1..) {
        let name = if hosts.len() == 1 { "nats".to_owned() } else { format!("nats-{n}") };
        let node =
            Node { host, port: args.port, store: &store.join(&name), tls: tls.as_ref(), credentials: &credentials };
        let config = if hosts.len() == 1 { node.config()? } else { node.config_in_cluster(&name, &hosts)? };
        configs.push(save(directory.join(format!("{name}.conf")), &config)?);
        urls.push(node.url(args.port));
    }
    let (url, creds, ca) = (urls.join(","), directory.join(CREDENTIALS_FILE), tls.and_then(|tls| tls.ca));
    session.show(&json!({ "configs": configs, "service_creds": creds, "nats_url": url, "ca_file": ca }), |_| {
        let brokers: String = configs.iter().map(|config| format!("  crewbus broker {}\n", config.display())).collect();
        let ca = ca.iter().map(|ca| format!(" CREWBUS_CA={}", ca.display())).collect::<String>();
        format!(
            "Start each broker on its own host, and then the services:\n{brokers}  export CREWBUS_URL={url}{ca}\n  \
             CREWBUS_SERVICE_CREDS={} crewbus serve all",
            creds.display()
        )
    })
}

fn write_pieces(directory: &Path, nodes: u8, session: &Session) -> Result<()> {
    let credentials = credentials_in(directory, nodes)?;
    let pieces = [
        ("accounts", accounts(&credentials)),
        ("authorization", authorization(&credentials)?),
        ("system-user", user(&credentials, 2)),
    ];
    let configs = pieces
        .iter()
        .map(|(name, piece)| save(directory.join(format!("crewbus-{name}.conf")), piece))
        .collect::<Result<Vec<_>>>()?;
    session.show(&json!({ "configs": configs, "service_creds": directory.join(CREDENTIALS_FILE) }), |_| {
        format!(
            "Copy the three crewbus-*.conf from {} beside each node's configuration, and include them:\n\n  accounts \
             {{\n    include crewbus-accounts.conf\n    YOUR-SYSTEM-ACCOUNT {{ users = [{{ include \
             crewbus-system-user.conf }}] }}\n  }}\n  authorization {{ include crewbus-authorization.conf }}\n  \
             jetstream {{ sync_interval: always }}",
            directory.display()
        )
    })
}
