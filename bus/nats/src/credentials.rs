//! The broker's accounts, and the users and secrets with which the services connect to them.
//!
//! JetStream and all messages between services are in the ledger account, which no agent can reach. Agents and the
//! replies to them are in the crew account, which has no JetStream. So whatever reply subject an agent chooses, it
//! cannot touch the ledger.

use anyhow::{Context, Result};
use crewbus_protocol::token::random_secret;
use nkeys::KeyPair;
use serde::{Deserialize, Serialize};

pub const LEDGER_ACCOUNT: &str = "CREWBUS_LEDGER";
pub const CREW_ACCOUNT: &str = "CREWBUS_CREW";

/// The services' user in the ledger account.
pub const LEDGER_USER: &str = "crewbus-ledger";
/// The services' user in the crew account.
pub const CREW_USER: &str = "crewbus-crew";
/// The services' user in the broker's system account.
pub const SYSTEM_USER: &str = "crewbus-system";

/// The secrets that the broker's configuration and the services share. `CREWBUS_SERVICE_CREDS` names their file.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServiceCredentials {
    /// The password of all three of the services' users.
    pub password: String,
    /// The seed of the key that signs answers to the auth callout.
    pub issuer_seed: String,
    /// How many of the broker's nodes keep a copy of each new workspace's ledger.
    pub replicas: u8,
}

impl ServiceCredentials {
    pub fn generate(replicas: u8) -> Self {
        Self {
            replicas,
            password: random_secret(),
            issuer_seed: KeyPair::new_account().seed().expect("a new key has its seed"),
        }
    }

    /// The key that signs answers to the auth callout.
    pub fn issuer_key(&self) -> Result<KeyPair> {
        KeyPair::from_seed(&self.issuer_seed).context("issuer_seed in the service credentials is not an nkey seed")
    }
}
