//! Builds the configuration of one broker. It is JSON, which `nats-server` accepts as well as its own syntax.

use std::path::Path;

use anyhow::Result;
use crewbus_local::files::write_private;
use crewbus_nats::{CREW_ACCOUNT, CREW_USER, Endpoint, LEDGER_ACCOUNT, LEDGER_USER, SYSTEM_USER, ServiceCredentials};
use crewbus_protocol::address::bare_host;
use serde_json::{Value, json};

use crate::tls::Certificates;

/// How long the broker waits for the `access` service to check a token. This is longer than a client waits to connect,
/// so that the client can tell a bad token from an `access` service that is down.
const AUTH_CALLOUT_TIMEOUT_SECONDS: u64 = 3;
/// A node's port for the other nodes is this much above its port for clients.
const ROUTE_PORT_OFFSET: u16 = 2_000;
/// What `nats-server` takes to mean any free port.
const ANY_PORT: i32 = -1;
const SYSTEM_ACCOUNT: &str = "SYS";

/// One broker, alone or in a cluster.
pub struct Node<'a> {
    pub host: &'a str,
    /// The port for clients. 0 means any free port.
    pub port: u16,
    /// The directory for JetStream's data.
    pub store: &'a Path,
    pub certificates: Option<&'a Certificates>,
    pub credentials: &'a ServiceCredentials,
}

impl Node<'_> {
    pub fn url(&self) -> String {
        let scheme = if self.certificates.is_some() { "tls" } else { "nats" };
        format!("{scheme}://{}:{}", self.host, self.port)
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { url: self.url(), ca: self.certificates.and_then(|certificates| certificates.ca.clone()) }
    }

    /// The configuration of a broker that runs alone.
    pub fn config(&self) -> Result<Value> {
        let mut accounts = accounts(self.credentials);
        accounts[SYSTEM_ACCOUNT] = json!({ "users": [user(SYSTEM_USER, self.credentials)] });

        let mut config = json!({
            "host": bare_host(self.host),
            "port": if self.port == 0 { ANY_PORT } else { i32::from(self.port) },
            "jetstream": { "store_dir": self.store, "sync_interval": "always" },
            // A leader that has vanished must soon lose its subscriptions.
            "ping_interval": "2s",
            "accounts": accounts,
            "system_account": SYSTEM_ACCOUNT,
            "authorization": authorization(self.credentials)?,
        });
        if let Some(certificates) = self.certificates {
            config["tls"] = json!({ "cert_file": certificates.certificate, "key_file": certificates.key });
        }
        Ok(config)
    }

    /// The configuration of the node called `name`, in a cluster that has one node on each of `hosts`.
    pub fn config_in_cluster(&self, name: &str, hosts: &[&str]) -> Result<Value> {
        let mut config = self.config()?;
        let route_port = self.port + ROUTE_PORT_OFFSET;
        let password = &self.credentials.password;
        let routes: Vec<_> = hosts.iter().map(|host| format!("nats://route:{password}@{host}:{route_port}")).collect();

        let mut cluster = json!({
            "name": "crewbus",
            "host": config["host"],
            "port": route_port,
            "routes": routes,
            "no_advertise": true,
            "ping_interval": "1s",
            "authorization": { "user": "route", "password": password },
        });
        if let Some(certificates) = self.certificates {
            cluster["tls"] = config["tls"].clone();
            if let Some(ca) = &certificates.ca {
                cluster["tls"]["ca_file"] = json!(ca);
            }
        }

        config["server_name"] = json!(name);
        config["cluster"] = cluster;
        Ok(config)
    }
}

/// Writes a configuration, or a part of one. Only its owner can read the file, since it holds the services' password.
pub fn save(path: &Path, config: &Value) -> Result<()> {
    write_private(path, &format!("{config:#}\n"))
}

/// The entry for one of the services' users.
pub fn user(name: &str, credentials: &ServiceCredentials) -> Value {
    json!({ "user": name, "password": credentials.password })
}

/// crewbus's two accounts. The system account is left out, since an existing deployment has its own.
pub fn accounts(credentials: &ServiceCredentials) -> Value {
    json!({
        LEDGER_ACCOUNT: { "jetstream": "enabled", "users": [user(LEDGER_USER, credentials)] },
        CREW_ACCOUNT: { "users": [user(CREW_USER, credentials)] },
    })
}

/// The auth callout, which sends every client that the broker does not know to the `access` service.
///
/// The users of an existing deployment's own accounts are not affected.
pub fn authorization(credentials: &ServiceCredentials) -> Result<Value> {
    Ok(json!({
        "timeout": AUTH_CALLOUT_TIMEOUT_SECONDS,
        "auth_callout": {
            "issuer": credentials.issuer_key()?.public_key(),
            "account": LEDGER_ACCOUNT,
            "auth_users": [LEDGER_USER, CREW_USER, SYSTEM_USER],
            "allowed_accounts": [CREW_ACCOUNT],
        },
    }))
}
