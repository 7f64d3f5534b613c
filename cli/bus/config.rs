//! The broker's configuration, and the services' credentials that go with it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use crewbus_nats::{CREW_ACCOUNT, Credentials, USERS};
use crewbus_protocol::limits;
use serde_json::{Value, json};

use super::NATS_PORT;
use crate::{home::write_private, input::read_text, session::Session};

pub const CREDENTIALS_FILE: &str = "service-creds.json";
const CONFIG_FILE: &str = "nats.conf";
/// Seconds. Longer than a client waits to connect, so that it can tell a bad token from a missing access service.
const CALLOUT_TIMEOUT: u64 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put nats.conf, service-creds.json and the broker's data
    directory: PathBuf,
    /// The port for the broker to listen on
    #[arg(long, default_value_t = NATS_PORT)]
    port: u16,
}

pub fn run(Args { directory, port }: Args, session: &Session) -> Result<()> {
    let directory = std::path::absolute(directory)?;
    let config = write(&directory, port)?;
    let (url, credentials) = (format!("nats://127.0.0.1:{port}"), directory.join(CREDENTIALS_FILE));
    session.show(&json!({ "config": config, "service_creds": credentials, "nats_url": url }), |_| {
        let (config, credentials) = (config.display(), credentials.display());
        format!("Start the broker, and then the services:\n  nats-server -c {config}\n  CREWBUS_URL={url} CREWBUS_SERVICE_CREDS={credentials} crewbus serve all")
    })
}

pub fn read_credentials(path: &Path) -> Result<Credentials> {
    // The parser's own message could quote a secret.
    let credentials = serde_json::from_str(&read_text(path, limits::MIB)?).ok();
    credentials.with_context(|| {
        format!("{} does not hold service credentials; `crewbus broker-config` writes them", path.display())
    })
}

/// Writes the configuration for a broker on loopback, keeping the credentials that are there. Port 0 is any free one.
pub fn write(directory: &Path, port: u16) -> Result<PathBuf> {
    let path = directory.join(CREDENTIALS_FILE);
    if !path.exists() {
        write_private(&path, &serde_json::to_string_pretty(&Credentials::generate())?)?;
    }
    let credentials = read_credentials(&path)?;
    let [ledger, crew, system] = USERS.map(|user| json!([{ "user": user, "password": credentials.password }]));
    let config: Value = json!({
        "host": "127.0.0.1",
        "port": if port == 0 { -1 } else { i32::from(port) },
        "ports_file_dir": directory,
        "jetstream": { "store_dir": directory, "sync_interval": "always" },
        "accounts": { "LEDGER": { "jetstream": "enabled", "users": ledger }, CREW_ACCOUNT: { "users": crew }, "SYS": { "users": system } },
        "system_account": "SYS",
        "authorization": {
            "timeout": CALLOUT_TIMEOUT,
            "auth_callout": { "issuer": credentials.issuer()?.public_key(), "account": "LEDGER", "auth_users": USERS },
        },
    });
    let path = directory.join(CONFIG_FILE);
    write_private(&path, &format!("{config:#}\n")).map(|()| path)
}
